{{- $part := list . "server" -}}
{{- $server := .Values.server -}}
{{- $policy := .Values.policy -}}
{{- $mountsTun := not (or $server.tunResource $server.privileged) -}}
{{- $resources := deepCopy ($server.resources | default dict) -}}
{{- range compact (list (ternary $server.kvmResource "" (eq $server.accel "kvm")) $server.tunResource) -}}
  {{- $resources = merge $resources (dict "limits" (dict . 1)) -}}
{{- end -}}
apiVersion: v1
kind: Service
metadata: {{- include "postern.metadata" $part | nindent 2 }}
spec:
  clusterIP: None
  # A server that drains is not ready, and routers must still reach its sandboxes.
  publishNotReadyAddresses: true
  selector: {{- include "postern.selector" $part | nindent 4 }}
  ports:
    - {name: http, port: 3129}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "postern.metadata" $part | nindent 2 }}
spec:
  maxUnavailable: {{ $server.maxUnavailable }}
  selector:
    matchLabels: {{- include "postern.selector" $part | nindent 6 }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "postern.metadata" $part | nindent 2 }}
spec:
  {{- if not $server.autoscaling.enabled }}
  replicas: {{ $server.replicas }}
  {{- end }}
  serviceName: {{ .Release.Name }}-server
  # Servers start side by side. An upgrade still replaces one at a time.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "postern.selector" $part | nindent 6 }}
  template:
    metadata:
      labels: {{- include "postern.selector" $part | nindent 8 }}
      annotations: {{ merge (dict "checksum/config" (include "postern.config" . | sha256sum)) $server.podAnnotations | toJson }}
    spec:
      {{- include "postern.pod" $part | nindent 6 }}
      terminationGracePeriodSeconds: {{ add $server.drainSeconds $server.storeSeconds }}
      containers:
        - name: server
          {{- include "postern.image" . | nindent 10 }}
          # The cache is on the volume, and its default image is the one in this container.
          command:
            - sh
            - -ec
            - |
              mkdir -p "$XDG_CACHE_HOME/postern/images"
              ln -sfn /usr/share/postern/guest "$XDG_CACHE_HOME/postern/images/default"
              exec postern "$@"
            - postern
          args:
            - serve
            - --config=/etc/postern/config/serve.yaml
            - --name=$(POD_NAME)
            - --listen=0.0.0.0:3129
            - {{ printf "--store=%s" .Values.store | quote }}
            - --accel={{ $server.accel }}
            - --max-sandboxes={{ $server.maxSandboxes }}
            - --drain={{ $server.drainSeconds }}s
            {{- with .Values.domain }}
            - --domain={{ . }}
            {{- end }}
            {{- if $policy.configMap }}
            - --policy=/etc/postern/policy
            - --watch
            {{- end }}
            {{- with $policy.bundle.url }}
            - {{ printf "--bundle-url=%s" . | quote }}
            - --bundle-key=/etc/postern/bundle/key.pem
            {{- end }}
            {{- if $server.tlsSecret }}
            - --tls-cert=/etc/postern/tls/tls.crt
            - --tls-key=/etc/postern/tls/tls.key
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - {name: XDG_STATE_HOME, value: /var/lib/postern/state}
            - {name: XDG_CACHE_HOME, value: /var/lib/postern/cache}
            {{- include "postern.fleetKey" . | nindent 12 }}
            {{- include "postern.storeLogin" .Values.secrets.store | nindent 12 }}
          {{- with .Values.secrets.variables }}
          envFrom:
            {{- range . }}
            - secretRef: {name: {{ quote . }}}
            {{- end }}
          {{- end }}
          ports:
            - {name: http, containerPort: 3129}
          {{- include "postern.probes" $server.tlsSecret | nindent 10 }}
          resources: {{ toJson $resources }}
          securityContext: {{- include "postern.serverPrivileges" $server | nindent 12 }}
          volumeMounts:
            - {name: state, mountPath: /var/lib/postern}
            - {name: tmp, mountPath: /tmp}
            - {name: config, mountPath: /etc/postern/config}
            {{- if $mountsTun }}
            - {name: tun, mountPath: /dev/net/tun}
            {{- end }}
            {{- if $policy.configMap }}
            - {name: policy, mountPath: /etc/postern/policy}
            {{- end }}
            {{- if $policy.bundle.url }}
            - {name: bundle, mountPath: /etc/postern/bundle}
            {{- end }}
            {{- if $server.tlsSecret }}
            - {name: tls, mountPath: /etc/postern/tls}
            {{- end }}
            {{- range $i, $name := .Values.secrets.files }}
            - {name: secret-{{ $i }}, mountPath: /etc/postern/secrets/{{ $name }}}
            {{- end }}
            {{- range $server.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      # Secrets are for root alone, since the VMMs run as other users in this container.
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: config, configMap: {name: {{ .Release.Name }}-server}}
        {{- if $mountsTun }}
        - {name: tun, hostPath: {path: /dev/net/tun, type: CharDevice}}
        {{- end }}
        {{- with $policy.configMap }}
        - {name: policy, configMap: {name: {{ quote . }}}}
        {{- end }}
        {{- with $policy.bundle.keySecret }}
        - {name: bundle, secret: {secretName: {{ quote . }}, defaultMode: 0400}}
        {{- end }}
        {{- with $server.tlsSecret }}
        - {name: tls, secret: {secretName: {{ quote . }}, defaultMode: 0400}}
        {{- end }}
        {{- range $i, $name := .Values.secrets.files }}
        - {name: secret-{{ $i }}, secret: {secretName: {{ quote $name }}, defaultMode: 0400}}
        {{- end }}
        {{- range $server.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
  # A claim outlives its pod: it has the sandboxes and records that could not be sent while the store was down.
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $server.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote $server.storage.size }}}
