# Gemini CLI: inference with an API key.
package postern.http

import data.postern.lib.model

# The rule asks for a credential, so that the guest cannot use the provider with a key of its own.
allow if {
	count(input.credentials) > 0
	model.gemini("https://generativelanguage.googleapis.com")
}

# This only explains a refusal. Another rule can still allow the call.
deny contains reason if {
	input.origin == "https://generativelanguage.googleapis.com"
	not allow
	some reason in model.refusals(set())
}
