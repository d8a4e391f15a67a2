version: 1
name: claude
command: claude
install:
  npm: ["@anthropic-ai/claude-code@2.1.358"]
memory: 2G

logins:
  - variable: ANTHROPIC_API_KEY
    credential:
      hosts: [api.anthropic.com]
      placeholder_prefix: sk-ant-api03-
  # `claude setup-token` makes this for a subscription.
  - variable: CLAUDE_CODE_OAUTH_TOKEN
    credential:
      hosts: [api.anthropic.com]
      placeholder_prefix: sk-ant-oat01-

env:
  # No updates, telemetry or error reports.
  CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1"
  CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL: "1"
  ENABLE_CLAUDEAI_MCP_SERVERS: "false"
  # It may skip its own permission prompts, also with --user root.
  IS_SANDBOX: "1"

files:
  # These answer the questions of a first start.
  ~/.claude.json: |
    {
      "hasCompletedOnboarding": true,
      "customApiKeyResponses": {"approved": [{{quote (last 20 .Placeholder)}}], "rejected": []},
      "projects": { {{quote .Workspace}}: {"hasTrustDialogAccepted": true}}
    }
  # WebSearch runs at the provider, past the gateway. WebFetch runs in the guest, where policy judges it.
  ~/.claude/settings.json: |
    {
      "permissions": {"deny": ["WebSearch"]},
      "skipWebFetchPreflight": true,
      "skipDangerousModePermissionPrompt": true
    }

history: [.claude/projects, .claude/history.jsonl]
