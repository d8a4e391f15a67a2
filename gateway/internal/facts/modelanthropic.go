package facts

import "regexp"

// Anthropic's Messages API, with its betas, as the types of the Python SDK
// anthropic 2.25.0 describe it.

var anthropicMessages = endpoint{api: anthropicAPI, body: &shape{
	isClosed: true,
	fields: fields{
		"model":       modelName,
		"fallbacks":   anthropicFallbacks,
		"messages":    list(&shape{fields: fields{"content": list(&anthropicBlock)}}),
		"system":      list(&anthropicBlock),
		"tools":       list(&anthropicTool),
		"mcp_servers": turnsOnTool,
		"container":   both(turnsOnTool, usesState),
		"thread":      usesState,
		"resumption":  one(&shape{fields: fields{"token": stateCalled("resumption")}}),
		"diagnostics": one(&shape{fields: fields{"previous_message_id": stateCalled("diagnostics")}}),
		"compaction":  one(&shape{kinds: kindsOf(nil, kind{}, "summarize")}),
		"context_management": one(&shape{fields: fields{
			"edits": list(&shape{
				kinds:  kindsOf(nil, kind{}, "clear_tool_uses_20250919 clear_thinking_20251015 compact_20260112"),
				fields: fields{"exclude_tools": inert},
			}),
		}}),
	}.with(inert, `anthropic_beta anthropic_version billing_policy cache_control fallback_credit_token inference_geo
		max_tokens metadata output_config output_format server_timeout_minutes service_tier speed stop_sequences
		stream temperature thinking tool_choice top_k top_p`),
}}

// A later version of a tool that the caller runs is taken to be one too.
var anthropicGuestTool = regexp.MustCompile(`^(bash|text_editor|computer|memory|wait|browser_toolset|computer_toolset)_\d+$`)

var anthropicTool = shape{
	kinds: map[string]kind{
		"":            {effect: runsInGuest},
		"custom":      {effect: runsInGuest},
		"mcp_toolset": {fields: fields{"tools": inert}, effect: runsAtProvider},
	},
	fields: fields{"name": inert},
	otherKind: func(w *modelWalk, kind string, tool value) {
		if anthropicGuestTool.MatchString(kind) {
			runsInGuest(w, kind, tool)
		} else {
			runsAtProvider(w, kind, tool)
		}
	},
}

// anthropicBlock is any block of content. It holds others, so init sets it.
var anthropicBlock shape

func init() {
	source := &shape{
		kinds: kindsOf(map[string]kind{"url": {effect: needsField("url")}}, kind{}, "base64 text content file"),
		fields: fields{
			"url":     fetchedURL,
			"file_id": usesState,
			"content": list(&anthropicBlock),
		},
	}
	addedTool := &shape{
		kinds: kindsOf(map[string]kind{
			"mcp_tool_reference":    {effect: isProviderTool("mcp_toolset")},
			"mcp_toolset_reference": {effect: isProviderTool("mcp_toolset")},
		}, kind{}, "tool_definition tool_reference"),
		fields: fields{"definition": one(&anthropicTool)},
	}
	anthropicBlock = shape{
		orText: true,
		fields: fields{
			"content":      oneOrList(&anthropicBlock),
			"source":       one(source),
			"tool":         one(addedTool),
			"tool_changes": list(&anthropicBlock),
			"file_id":      usesState,
		},
		// The record of what a provider's tool did runs nothing, unless the tool is declared again.
		kinds: kindsOf(map[string]kind{
			"search_result":     {fields: fields{"source": inert}},
			"web_search_result": {fields: fields{"url": inert}},
			"web_fetch_result":  {fields: fields{"url": inert}},
			"tool_removal":      {fields: fields{"tool": inert}},
			"mcp_tool_listing":  {fields: fields{"tools": inert}, effect: isProviderTool("mcp_toolset")},
			"container_upload":  {effect: isProviderTool("container")},
		}, kind{}, `text image document thinking redacted_thinking compaction fallback browser_state
			tool_use tool_result tool_reference tool_addition server_tool_use mcp_tool_use mcp_tool_result
			web_search_tool_result web_search_tool_result_error web_fetch_tool_result web_fetch_tool_result_error
			advisor_tool_result advisor_tool_result_error advisor_result advisor_redacted_result
			code_execution_tool_result code_execution_tool_result_error code_execution_result
			encrypted_code_execution_result code_execution_output
			bash_code_execution_tool_result bash_code_execution_tool_result_error bash_code_execution_result
			bash_code_execution_output text_editor_code_execution_tool_result
			text_editor_code_execution_tool_result_error text_editor_code_execution_view_result
			text_editor_code_execution_create_result text_editor_code_execution_str_replace_result
			tool_search_tool_result tool_search_tool_result_error tool_search_tool_search_result`),
	}
}

// anthropicFallbacks reads "default", or a list of models.
func anthropicFallbacks(w *modelWalk, field []byte, v value) {
	if v.kind() == '"' {
		fallbackName(w, field, v)
		return
	}
	list(&anthropicFallback)(w, field, v)
}

var anthropicFallback = shape{
	isClosed: true,
	fields:   fields{"model": fallbackName}.with(inert, "max_tokens output_config speed thinking"),
}

func fallbackName(w *modelWalk, field []byte, v value) {
	if v.kind() != '"' {
		w.addBadValue(string(field))
		return
	}
	w.add(fallbacks, v.label())
}
