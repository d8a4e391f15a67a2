version: 1
name: codex
command: codex
install:
  npm: ["@openai/codex@0.177.3"]
memory: 2G

logins:
  - variable: OPENAI_API_KEY
    credential:
      hosts: [api.openai.com]
      placeholder_prefix: sk-
    files:
      ~/.codex/auth.json: |
        {"auth_mode": "apikey", "OPENAI_API_KEY": {{quote .Placeholder}}}
  # A ChatGPT workspace's access token, which starts with at-.
  - variable: CODEX_ACCESS_TOKEN
    credential:
      hosts: [chatgpt.com, auth.openai.com]
      placeholder_prefix: at-

files:
  ~/.codex/config.toml: |
    # Postern is the sandbox.
    sandbox_mode = "danger-full-access"
    # A search runs at the provider, past the gateway.
    web_search = "disabled"
    check_for_update_on_startup = false

    [analytics]
    enabled = false

    [feedback]
    enabled = false

    [features]
    api_key_model_discovery = false
    apps = false
    plugins = false
    image_generation = false

    [projects.{{quote .Workspace}}]
    trust_level = "trusted"

history: [.codex/sessions, .codex/history.jsonl]
