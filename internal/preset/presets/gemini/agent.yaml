version: 1
name: gemini
command: gemini
install:
  npm: ["@google/gemini-cli@0.72.0"]
  node: 20
memory: 2G

logins:
  - variable: GEMINI_API_KEY
    credential:
      hosts: [generativelanguage.googleapis.com]

env:
  GEMINI_CLI_TRUST_WORKSPACE: "true"

files:
  # Both web tools run at the provider, past the gateway.
  ~/.gemini/settings.json: |
    {
      "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false},
      "privacy": {"usageStatisticsEnabled": false},
      "security": {"auth": {"selectedType": "gemini-api-key"}},
      "tools": {"exclude": ["google_web_search", "web_fetch"]}
    }

history: [.gemini/tmp, .gemini/projects.json]
