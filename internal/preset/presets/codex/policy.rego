# Codex: inference with an API key or a ChatGPT workspace's access token, and the calls with which it starts.
package postern.http

import data.postern.lib.http
import data.postern.lib.model

# Each rule asks for a credential, so that the guest cannot use a provider with a key of its own.
allow if {
	count(input.credentials) > 0
	model.openai("https://api.openai.com")
}

allow if {
	input.origin == "https://chatgpt.com"
	input.method == "POST"
	input.path in {"/backend-api/codex/responses", "/backend-api/codex/responses/compact"}
	count(input.credentials) > 0
	model.stays_in_guest(set())
}

# Each message is judged as a call.
allow if {
	input.origin == "https://chatgpt.com"
	input.path == "/backend-api/codex/responses"
	input.upgrade == "websocket"
	count(input.credentials) > 0
	count(model.refusals(set())) == 0
}

# Whose token it is, with its models, settings and limits.
allow if {
	[input.origin, input.path] in {
		["https://auth.openai.com", "/api/accounts/v1/user-auth-credential/whoami"],
		["https://chatgpt.com", "/backend-api/codex/models"],
		["https://chatgpt.com", "/backend-api/wham/accounts/check"],
		["https://chatgpt.com", "/backend-api/wham/config/bundle"],
		["https://chatgpt.com", "/backend-api/wham/settings/user"],
		["https://chatgpt.com", "/backend-api/wham/usage"],
	}
	count(input.credentials) > 0
	http.read_only
}

# An interactive start asks for a tip to show, and does without it.
quiet if {
	input.origin == "https://raw.githubusercontent.com"
	input.path == "/openai/codex/main/announcement_tip.toml"
}

# This only explains a refusal. Another rule can still allow the call.
deny contains reason if {
	input.origin in {"https://api.openai.com", "https://chatgpt.com"}
	not allow
	some reason in model.refusals(set())
}
