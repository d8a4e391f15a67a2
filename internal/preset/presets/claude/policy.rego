# Claude Code: inference, and the calls with which it starts.
package postern.http

import data.postern.lib.http
import data.postern.lib.model

# Each rule asks for a credential, so that the guest cannot use a provider with a key of its own.
allow if {
	count(input.credentials) > 0
	model.anthropic("https://api.anthropic.com")
}

# The settings and limits that the key's organisation has set.
allow if {
	input.origin == "https://api.anthropic.com"
	input.path in {"/api/claude_code/settings", "/api/claude_code/policy_limits"}
	count(input.credentials) > 0
	http.read_only
}

# An interactive start checks that it is online.
allow if {
	[input.origin, input.path] in {
		["https://api.anthropic.com", "/api/hello"],
		["https://platform.claude.com", "/v1/oauth/hello"],
	}
	count(input.query) == 0
	http.read_only
}

# This only explains a refusal. Another rule can still allow the call.
deny contains reason if {
	input.origin == "https://api.anthropic.com"
	not allow
	some reason in model.refusals(set())
}
