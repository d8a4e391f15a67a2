openapi: 3.0.3
info:
  title: Postern
  version: "1"
  description: Postern's own routes. Listing, pausing, killing, commands and files go through the E2B API, at the same address.
security: [{key: []}]
paths:
  /postern/v1/sandboxes:
    post:
      summary: Create a sandbox from a profile or a snapshot, narrowed for one task
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                profile: {type: string, default: base, description: A profile or a snapshot's id}
                timeout: {type: integer, default: 300, description: Seconds}
                auto_pause: {type: boolean, description: 'Pause at the timeout, and do not kill'}
                metadata: {$ref: "#/components/schemas/Strings"}
                env: {$ref: "#/components/schemas/Strings"}
                hosts: {$ref: "#/components/schemas/Hosts"}
                rego: {$ref: "#/components/schemas/Rego"}
                locks: {type: array, items: {type: string}, description: The contents of lockfiles}
      responses:
        "201": {description: It runs, content: {application/json: {schema: {$ref: "#/components/schemas/Sandbox"}}}}
        default: &fault {$ref: "#/components/responses/Fault"}
  /postern/v1/sandboxes/{id}/policy:
    parameters: [&id {name: id, in: path, required: true, schema: {type: string}}]
    get:
      summary: The rules in force
      responses: &policy
        "200":
          description: They are in force, for open connections too
          content:
            application/json:
              schema:
                type: object
                required: [policy, guardrails, phase, hosts, rego]
                properties:
                  policy: {type: string}
                  guardrails: {type: array, items: {type: string}}
                  phase: {type: string, enum: [setup, task]}
                  hosts: {$ref: "#/components/schemas/Hosts"}
                  rego: {$ref: "#/components/schemas/Rego"}
        default: *fault
    put:
      summary: Replace the caller's hosts and Rego
      requestBody:
        content:
          application/json:
            schema: {type: object, properties: {hosts: {$ref: "#/components/schemas/Hosts"}, rego: {$ref: "#/components/schemas/Rego"}}}
      responses: *policy
  /postern/v1/sandboxes/{id}/phase:
    parameters: [*id]
    put:
      summary: End the setup phase, for good
      requestBody:
        content: {application/json: {schema: {type: object, required: [phase], properties: {phase: {type: string, enum: [task]}}}}}
      responses: &done
        "204": {description: Done}
        default: *fault
  /postern/v1/sandboxes/{id}/grants:
    parameters: [*id]
    get:
      summary: The task's requests for access, and its requests that a rule has held
      responses:
        "200":
          description: The oldest first
          content:
            application/json:
              schema:
                type: array
                items:
                  type: object
                  required: [id, sandbox, host, port, reason, state]
                  properties:
                    id: {type: string}
                    sandbox: {type: string}
                    host: {type: string}
                    port: {type: integer}
                    reason: {type: string, description: 'The guest''s own text. For a held request, the rules'' reasons, which may quote the guest'}
                    state: {type: string, enum: [pending, approved, denied, expired, used]}
                    methods: {type: array, items: {type: string}}
                    path: {type: string}
                    once: {type: boolean}
                    expires: {type: string, format: date-time, description: 'When the grant ends, or the held request is refused'}
                    who: {type: string, description: Who answered}
                    held: {$ref: "#/components/schemas/Held"}
        default: *fault
  /postern/v1/sandboxes/{id}/grants/{request}:
    parameters: [*id, {name: request, in: path, required: true, schema: {type: string}}]
    put:
      summary: Deny a request, or approve it with a key that may
      requestBody:
        content:
          application/json:
            schema:
              type: object
              description: A held request is sent as it is, once, so it takes no seconds, methods or path
              properties:
                approve: {type: boolean}
                seconds: {type: integer, description: 'How long the grant lasts: 600 if it is left out'}
                methods: {type: array, items: {type: string}}
                path: {type: string, pattern: ^/, maxLength: 2048, description: Only this path and those below it}
                once: {type: boolean, description: End the grant with the first request that uses it}
                reason: {type: string, maxLength: 1000, description: It is recorded. The task reads it in the refusal of a held request}
                who: {type: string, description: 'For whom the caller answers. It is recorded as a claim, after the key''s name'}
      responses: *done
  /postern/v1/sandboxes/{id}/ports:
    parameters: [*id]
    post:
      summary: Open a guest's port on the host's loopback, until the sandbox ends or is paused to disk
      requestBody:
        content: {application/json: {schema: {type: object, required: [port], properties: {port: {type: integer}}}}}
      responses:
        "201": {description: It is open, content: {application/json: {schema: {type: object, required: [address], properties: {address: {type: string}}}}}}
        default: *fault
  /postern/v1/sandboxes/{id}/fork:
    parameters: [*id]
    post:
      summary: Copy a running sandbox, memory included
      requestBody:
        content: {application/json: {schema: {type: object, properties: {count: {type: integer, default: 1, maximum: 100}, timeout: {type: integer}}}}}
      responses:
        "201":
          description: For each copy, the sandbox or why there is none
          content:
            application/json:
              schema:
                type: array
                items: {type: object, properties: {sandbox: {$ref: "#/components/schemas/Sandbox"}, error: {$ref: "#/components/schemas/Fault"}}}
        default: *fault
  /postern/v1/sandboxes/{id}/snapshot:
    parameters: [*id]
    post:
      summary: Store a running sandbox, to create others from
      responses:
        "201": {description: It is stored, content: {application/json: {schema: {$ref: "#/components/schemas/Snapshot"}}}}
        default: *fault
  /postern/v1/sandboxes/{id}/audit:
    parameters: [*id, {name: follow, in: query, schema: {type: boolean}}]
    get:
      summary: The sandbox's records, also after it has ended
      responses:
        "200": {description: One stored record on each line, content: {application/x-ndjson: {}}}
        default: *fault
  /postern/v1/sandboxes/{id}/outcome:
    parameters: [*id]
    get:
      summary: What `postern audit show --summary` says of it, also after it has ended
      responses:
        "200":
          description: The summary
          content:
            application/json:
              schema:
                type: object
                required: [sandbox, outcome, reason, requests, refusals, out_of_scope, hosts, alerts]
                properties:
                  outcome: {type: string, enum: [unfinished, paused, killed, failed, timeout, gave_up, alert]}
        default: *fault
  /postern/v1/sandboxes/{id}/protect:
    parameters: [*id]
    post:
      summary: Note what some of the guest's paths hold now, so that the result lists what changes there
      requestBody:
        content: {application/json: {schema: {type: object, required: [paths], properties: {paths: {type: array, maxItems: 32, items: {type: string, pattern: ^/}}}}}}
      responses: *done
  /postern/v1/sandboxes/{id}/report:
    parameters: [*id]
    post:
      summary: Record the caller's outcome and labels, also after the sandbox has ended
      requestBody:
        content:
          application/json:
            schema:
              type: object
              description: A sandbox takes 16 reports. A later one replaces the outcome, and the labels that it names
              properties:
                outcome: {type: string, enum: [passed, failed, error, skipped]}
                labels: {$ref: "#/components/schemas/Strings"}
      responses: *done
  /postern/v1/sandboxes/{id}/result:
    parameters: [*id]
    get:
      summary: The task's signed result, also after it has ended. The signature covers these very bytes
      responses:
        "200":
          description: docs/audit-format.md describes each field
          content:
            application/json:
              schema:
                type: object
                required: [v, sandbox, outcome, gave_up, out_of_scope, alerts, protected, models, cost, reported, streams, ledger_head, sig]
        default: *fault
  /postern/v1/snapshots:
    get:
      summary: The key's snapshots
      responses:
        "200": {description: All of them, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Snapshot"}}}}}
        default: *fault
  /postern/v1/snapshots/{snapshot}:
    parameters: [{name: snapshot, in: path, required: true, schema: {type: string}}]
    delete:
      summary: Delete a snapshot
      responses: *done
components:
  securitySchemes:
    key: {type: apiKey, in: header, name: X-API-Key}
  responses:
    Fault:
      description: 401 a bad key, 403 not for this key, 404 not this key's, 409 paused or already answered, 423 held by the operator, 429 full, 501 not supported, 503 draining, 507 no room in the log
      content: {application/json: {schema: {$ref: "#/components/schemas/Fault"}}}
  schemas:
    Strings: {type: object, additionalProperties: {type: string}}
    Hosts: {type: array, nullable: true, items: {type: string}, description: 'The only hosts to reach, as for --allow. Null leaves the profile as it is'}
    Rego: {type: array, items: {type: string}, description: 'Modules that must allow too, as a guardrail must'}
    Fault: {type: object, required: [code, message], properties: {code: {type: integer}, message: {type: string}}}
    Held:
      type: object
      description: One request that a rule asks about. The guest chose all of it. Its facts and body are dropped once it has an answer
      required: [method, url, body_size]
      properties:
        method: {type: string, description: 'Each that a server could take it for, joined by " or ". MESSAGE is one on a WebSocket'}
        url: {type: string, description: 'Masked, up to 8 KiB'}
        facts: {type: array, items: {type: object}, description: 'What the rules read of its protocol and body, up to 32 KiB'}
        body: {type: string, description: 'The start of the decoded and masked body, up to 4 KiB'}
        body_size: {type: integer, description: Of the whole body as it will be sent}
        body_sha256: {type: string}
        incomplete: {type: boolean, description: 'The url, facts or body leaves something out'}
    Snapshot: {type: object, required: [snapshotID, sandboxID], properties: {snapshotID: {type: string}, sandboxID: {type: string}, createdAt: {type: string, format: date-time}}}
    Sandbox:
      type: object
      required: [sandboxID, templateID, state, startedAt, endAt, metadata, envdAccessToken]
      properties:
        sandboxID: {type: string, description: 'The server''s name, a dash and 12 characters'}
        templateID: {type: string}
        state: {type: string, enum: [running, paused]}
        startedAt: {type: string, format: date-time}
        endAt: {type: string, format: date-time}
        metadata: {$ref: "#/components/schemas/Strings"}
        envdAccessToken: {type: string}
