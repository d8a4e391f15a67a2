# Tests of model_compat_test.rego.
package postern.lib.model_json_test

import data.postern.lib.model

origin := "https://model.example"

call(path, body) := {"origin": origin, "method": "POST", "path": path, "json": object.union({"model": "m"}, body)}

says(block) := {"messages": [{"content": [block]}]}

link := {"type": "image", "source": {"type": "url"}}

test_anthropic_inference if {
	every body in [{}, {"tools": [{"name": "a"}, {"type": "bash_20250124"}]}, says({"source": {"type": "base64"}})] {
		model.anthropic(origin) with input as call("/v1/messages", body)
	}
	not model.anthropic(origin) with input as call("/v1/files", {})
}

test_anthropic_reaches_nothing if {
	every body in [
		{"tools": [{"type": "web_fetch_20250910"}]}, {"mcp_servers": [{}]}, {"container": "c"},
		says(link), says({"content": [link]}), says({"source": {"content": [link]}}),
		says({"content": [{"source": {"content": [link]}}]}),
	] {
		not model.anthropic(origin) with input as call("/v1/messages", body)
	}
}

test_openai_inference if {
	every body in [{}, {"tools": [{"type": "function"}]}, says({"image_url": {"url": "data:image/png;base64,AA"}})] {
		model.openai(origin) with input as call("/v1/chat/completions", body)
	}
	not model.openai(origin) with input as call("/v1/files", {})
}

test_openai_reaches_nothing if {
	url := "https://a.example/"
	every body in [
		{"tools": [{"type": "mcp"}]}, {"tools": [{"type": "web_search"}]}, {"web_search_options": {}},
		{"model": "m-search-preview"}, {"prompt": {"id": "p"}},
		says({"image_url": {"url": url}}), says({"image_url": url}),
		{"input": [{"content": [{"image_url": url}]}]}, {"input": [{"content": [{"file_url": url}]}]},
		{"input": [{"output": {"image_url": url}}]},
		{"input": [{"output": [{"image_url": url}]}]}, {"input": [{"output": [{"file_url": url}]}]},
	] {
		not model.openai(origin) with input as call("/v1/responses", body)
	}
}
