# Model APIs, for inference only. A tool that the provider runs, or a URL that it
# fetches, is another way out, and so may be whatever Postern does not know.
#
# Each of those is a finding: "tool:TYPE", "url:ORIGIN", or an entry of
# input.model.unknown. The argument accepted is a set of findings to allow all the same.
package postern.lib.model

import data.postern.lib.argument

# Anthropic's Messages API at origin, and its list of models.
anthropic(origin) if anthropic_accepting(origin, set())

anthropic_accepting(origin, accepted) if {
	input.origin == origin
	input.method == "POST"
	input.path in {"/v1/messages", "/v1/messages/count_tokens"}
	stays_in_guest(accepted)
}

anthropic_accepting(origin, _) if {
	input.origin == origin
	input.method == "GET"
	_lists_models
}

anthropic_accepting(origin, _) if argument.misspelt_origin(origin)

# OpenAI's Chat Completions, Responses and Embeddings APIs at origin, and its list of models.
openai(origin) if openai_accepting(origin, set())

openai_accepting(origin, accepted) if {
	input.origin == origin
	input.method == "POST"
	input.path in {
		"/v1/chat/completions", "/v1/embeddings",
		"/v1/responses", "/v1/responses/compact", "/v1/responses/input_tokens",
	}
	stays_in_guest(accepted)
}

# The upgrade itself has no input.model, and so no findings. Each message has one.
openai_accepting(origin, accepted) if {
	input.origin == origin
	input.method == "GET"
	input.path == "/v1/responses"
	input.upgrade == "websocket"
	count(refusals(accepted)) == 0
}

openai_accepting(origin, _) if {
	input.origin == origin
	input.method == "GET"
	_lists_models
}

openai_accepting(origin, _) if argument.misspelt_origin(origin)

# The Gemini API's content, token counts and embeddings at origin, and its list of models.
gemini(origin) if gemini_accepting(origin, set())

gemini_accepting(origin, accepted) if {
	input.origin == origin
	input.method == "POST"
	regex.match(
		`^/v1(alpha|beta)?/models/[\w.-]+:(generateContent|streamGenerateContent|countTokens|embedContent|batchEmbedContents)$`,
		input.path,
	)
	stays_in_guest(accepted)
}

gemini_accepting(origin, _) if {
	input.origin == origin
	input.method == "GET"
	_lists_models
}

gemini_accepting(origin, _) if argument.misspelt_origin(origin)

_lists_models if {
	regex.match(`^/v1(alpha|beta)?/models(/[\w.-]+|/ft:[\w.:-]+)?$`, input.path)
	not _sends
}

_sends if input.content_length != 0

_sends if input.upgrade != ""

# The request is a model call with no finding that is not accepted. This is for a
# rule that names its own origin and path, as on Bedrock, Vertex AI or Azure.
stays_in_guest(accepted) if {
	input.model.api
	count(refusals(accepted)) == 0
}

# A reason for each finding that is not accepted, for a deny rule.
refusals(accepted) := {reason |
	some [finding, meaning] in _findings
	not finding in argument.texts(accepted)
	reason := sprintf("the model call has %q, %s", [finding, meaning])
}

_findings contains [concat(":", ["tool", tool]), "a tool that the provider would run"] if {
	some tool in input.model.tools.provider
}

_findings contains [concat(":", ["url", origin]), "which the provider would fetch from"] if {
	some url in input.model.urls
	origin := concat("/", array.slice(split(url, "/"), 0, 3))
}

_findings contains [part, "which is not known to stay in the guest"] if some part in input.model.unknown
