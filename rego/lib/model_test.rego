package postern.lib.model_test

import data.postern.lib.model

origin := "https://model.example"

call(path, facts) := {"origin": origin, "method": "POST", "path": path, "model": object.union(
	{"api": "any", "name": "m", "tools": {"guest": ["ls"], "provider": []}, "urls": [], "state": ["store"], "unknown": []},
	facts,
)}

get(path) := {"origin": origin, "method": "GET", "path": path, "content_length": 0, "upgrade": ""}

upgrade := object.union(get("/v1/responses"), {"upgrade": "websocket"})

message(facts) := object.union(upgrade, {"model": call("", facts).model})

generate := "/v1beta/models/gemini-2.5-pro:streamGenerateContent"

reaching := {
	"tool:web_search": {"tools": {"provider": ["web_search"]}},
	"url:https://a.example:8443": {"urls": ["https://a.example:8443/b/c.png"]},
	"item:hologram": {"unknown": ["item:hologram"]},
}

test_inference_is_allowed if {
	model.anthropic(origin) with input as call("/v1/messages", {})
	model.openai(origin) with input as call("/v1/responses/compact", {})
	model.gemini(origin) with input as call(generate, {})
}

test_other_paths_and_origins_are_refused if {
	every request in [call("/v1/files", {}), get("/v1/files"), get("/v1/responses"), get("/v1/models/m:predict")] {
		not model.anthropic(origin) with input as request
		not model.openai(origin) with input as request
		not model.gemini(origin) with input as request
	}
	not model.anthropic("https://other.example") with input as call("/v1/messages", {})
}

test_a_call_with_no_facts_is_refused if {
	not model.anthropic(origin) with input as object.remove(call("/v1/messages", {}), ["model"])
}

test_a_finding_is_refused_unless_it_is_accepted if {
	every finding, facts in reaching {
		others := object.keys(reaching) - {finding}
		not model.anthropic(origin) with input as call("/v1/messages", facts)
		not model.openai(origin) with input as call("/v1/responses", facts)
		not model.gemini(origin) with input as call(generate, facts)
		not model.anthropic_accepting(origin, others) with input as call("/v1/messages", facts)
		model.anthropic_accepting(origin, {finding}) with input as call("/v1/messages", facts)
		model.openai_accepting(origin, {finding}) with input as call("/v1/responses", facts)
		model.gemini_accepting(origin, [finding]) with input as call(generate, facts)
	}
}

test_a_refusal_names_its_finding if {
	every finding, facts in reaching {
		reasons := model.refusals(set()) with input as call("/v1/messages", facts)
		count(reasons) == 1
		contains(concat("", reasons), finding)
	}
}

test_models_can_be_listed if {
	model.anthropic(origin) with input as get("/v1/models")
	model.openai(origin) with input as get("/v1/models/ft:gpt-4o:acme::7")
	model.gemini(origin) with input as get("/v1beta/models/gemini-2.5-pro")
	not model.openai(origin) with input as object.union(get("/v1/models"), {"content_length": -1})
	not model.openai(origin) with input as object.union(get("/v1/models"), {"upgrade": "websocket"})
}

test_each_websocket_message_is_judged if {
	model.openai(origin) with input as upgrade
	model.openai(origin) with input as message({})
	every facts in reaching {
		not model.openai(origin) with input as message(facts)
	}
}

test_one_string_is_one_finding if {
	model.openai_accepting(origin, "tool:web_search") with input as call("/v1/responses", reaching["tool:web_search"])
}

# With no conflict to fail it, the rule that reports the spelling holds.
test_a_misspelt_origin_is_noticed if {
	every spelling in ["https://Model.example/", "model.example"] {
		model.anthropic(spelling) with input as get("/") with data.postern.lib.argument.conflict as [1]
		model.openai(spelling) with input as get("/") with data.postern.lib.argument.conflict as [1]
		model.gemini(spelling) with input as get("/") with data.postern.lib.argument.conflict as [1]
	}
}
