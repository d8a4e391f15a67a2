version: 1
name: opencode
command: opencode
install:
  npm: ["opencode-ai@1.19.5"]
memory: 2G

logins:
  - variable: ANTHROPIC_API_KEY
    credential:
      hosts: [api.anthropic.com]
  - variable: OPENAI_API_KEY
    credential:
      hosts: [api.openai.com]

env:
  OPENCODE_DISABLE_AUTOUPDATE: "1"
  OPENCODE_DISABLE_MODELS_FETCH: "1"
  OPENCODE_DISABLE_LSP_DOWNLOAD: "1"
  OPENCODE_DISABLE_DEFAULT_PLUGINS: "1"
  OPENCODE_DISABLE_SHARE: "1"

history: [.local/share/opencode]
