# Keeps tests passing that give the model library input.json in place of input.model.
# Only tests load this file. The gateway never does, and it refuses more than these
# rules do, so give input.model in a new test.
package postern.lib.model

anthropic(origin) if {
	not input.model
	input.origin == origin
	input.method == "POST"
	input.path in {"/v1/messages", "/v1/messages/count_tokens"}
	input.json.model
	not _anthropic_reaches_out
}

_anthropic_reaches_out if input.json.mcp_servers[_]

_anthropic_reaches_out if input.json.container

_anthropic_reaches_out if {
	kind := input.json.tools[_].type
	not regex.match(`^(custom|(bash|text_editor|computer|memory)_\d+)$`, kind)
}

_anthropic_reaches_out if input.json.messages[_].content[_].source.type == "url"

_anthropic_reaches_out if input.json.messages[_].content[_].source.content[_].source.type == "url"

_anthropic_reaches_out if input.json.messages[_].content[_].content[_].source.type == "url"

_anthropic_reaches_out if input.json.messages[_].content[_].content[_].source.content[_].source.type == "url"

openai(origin) if {
	not input.model
	input.origin == origin
	input.method == "POST"
	input.path in {"/v1/chat/completions", "/v1/responses", "/v1/embeddings"}
	not regex.match(`(?i)search|research`, input.json.model)
	is_string(input.json.model)
	not _openai_reaches_out
}

_openai_reaches_out if input.json.web_search_options

# A stored prompt can bring tools of its own.
_openai_reaches_out if input.json.prompt

_openai_reaches_out if {
	kind := input.json.tools[_].type
	not kind in {"function", "custom", "local_shell", "apply_patch"}
}

_openai_reaches_out if {
	some url in _openai_urls
	not startswith(url, "data:")
}

_openai_urls contains input.json.messages[_].content[_].image_url.url

_openai_urls contains url if {
	url := input.json.messages[_].content[_].image_url
	is_string(url)
}

_openai_urls contains input.json.input[_].content[_].image_url

_openai_urls contains input.json.input[_].content[_].file_url

_openai_urls contains input.json.input[_].output.image_url

_openai_urls contains input.json.input[_].output[_].image_url

_openai_urls contains input.json.input[_].output[_].file_url
