# opencode: inference at the provider whose key it has.
package postern.http

import data.postern.lib.model

# Each rule asks for a credential, so that the guest cannot use a provider with a key of its own.
allow if {
	count(input.credentials) > 0
	model.anthropic("https://api.anthropic.com")
}

allow if {
	count(input.credentials) > 0
	model.openai("https://api.openai.com")
}

# Each start tries to install this for plugins, and does without it.
quiet if {
	input.method == "GET"
	input.path == "/@opencode-ai/plugin"
}

# This only explains a refusal. Another rule can still allow the call.
deny contains reason if {
	input.origin in {"https://api.anthropic.com", "https://api.openai.com"}
	not allow
	some reason in model.refusals(set())
}
