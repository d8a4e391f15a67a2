package facts

import (
	"strings"
)

// OpenAI's APIs, with their betas, as the types of the Python SDK openai 3.76.1
// describe them. Codex adds client_metadata.

// openAISettings are the fields that change only how a model answers. The last
// line has those of the servers that copy the API.
const openAISettings = `frequency_penalty logit_bias logprobs max_tokens metadata moderation n parallel_tool_calls
	presence_penalty prompt_cache_key prompt_cache_retention reasoning safety_identifier seed service_tier stop
	stream stream_options temperature top_logprobs top_p user
	chat_template_kwargs min_p repetition_penalty thinking top_k`

var openAIChat = endpoint{api: openAIAPI, body: &shape{
	isClosed: true,
	fields: fields{
		"model": modelName,
		"messages": list(&shape{fields: fields{
			"content": list(&openAIPart),
			"audio":   usesState,
			"tools":   list(&openAITool),
		}}),
		"prediction":         one(&shape{fields: fields{"content": list(&openAIPart)}}),
		"tools":              list(&openAITool),
		"functions":          list(&shape{kinds: map[string]kind{"": {effect: runsInGuest}}}),
		"tool_choice":        one(&openAIToolChoice),
		"web_search_options": turnsOnTool,
		"store":              usesState,
	}.with(inert, openAISettings+` audio function_call max_completion_tokens modalities prompt_cache_options
		reasoning_effort response_format verbosity`),
}}

var openAICompletions = endpoint{api: openAIAPI, body: &shape{
	isClosed: true,
	fields:   fields{"model": modelName, "prompt": textOrTokens}.with(inert, openAISettings+" best_of echo suffix"),
}}

var openAIEmbeddings = endpoint{api: openAIAPI, body: &shape{
	isClosed: true,
	fields:   fields{"model": modelName, "input": textOrTokens}.with(inert, "dimensions encoding_format user"),
}}

var openAIResponseFields = fields{
	"model":       modelName,
	"input":       list(&openAIItem),
	"tools":       list(&openAITool),
	"tool_choice": one(&openAIToolChoice),
	// The SDK has only text here, but a response shows its instructions as items.
	"instructions": list(&openAIItem),
	// A stored prompt can bring tools of its own.
	"prompt":               both(turnsOnTool, usesState),
	"multi_agent":          one(&shape{fields: fields{"enabled": toolCalled("multi_agent")}}),
	"context_management":   list(&shape{kinds: kindsOf(nil, kind{}, "compaction")}),
	"background_options":   one(&shape{fields: fields{"continuation_id": usesState}}),
	"prompt_cache_options": one(&shape{fields: fields{"comparison_response_id": stateCalled("diagnostics")}}),
}.
	with(usesState, "background conversation previous_response_id storage_routing store").
	with(inert, openAISettings+` access_programs client_metadata generate image include max_output_tokens
		max_tool_calls personality stream_id text truncation`)

// openAIResponses reads a request over HTTP, which has no type, and the events of a WebSocket.
var openAIResponses = endpoint{
	api: openAIAPI,
	body: &shape{
		isClosed: true,
		fields:   openAIResponseFields,
		kinds: map[string]kind{
			"":                           {effect: storesByDefault},
			"response.create":            {effect: storesByDefault},
			"response.steer":             {},
			"response.inject":            {fields: fields{"response_id": usesState}},
			"content_part_buffer.create": {fields: fields{"buffer_id": inert, "content": one(&openAIPart)}},
			"content_part_buffer.append": {fields: fields{"buffer_id": inert, "data": inlineData}},
			"content_part_buffer.delete": {fields: fields{"buffer_id": inert}},
		},
	},
	isNameless: func(body value) bool { return body.get("type").isSet() && !body.get("type").is("response.create") },
}

// openAIResponseInput is for compacting and counting a conversation.
var openAIResponseInput = endpoint{
	api:        openAIAPI,
	body:       &shape{isClosed: true, fields: openAIResponseFields},
	isNameless: func(value) bool { return true },
}

// openAIPart is a part of a message or of a tool's output.
var openAIPart = shape{
	orText: true,
	fields: fields{
		"image_url":   urlOrObject,
		"file_url":    fetchedURL,
		"audio_url":   fetchedURL,
		"file_data":   inlineData,
		"file_id":     usesState,
		"file":        one(&shape{fields: fields{"file_data": inlineData, "file_id": usesState}}),
		"input_audio": one(&shape{fields: fields{"data": inlineData}}),
	},
	kinds: kindsOf(nil, kind{}, `text refusal image_url file input_audio input_text input_image input_file output_text
		reasoning_text summary_text computer_screenshot encrypted_content input_video_reference
		content_part_buffer_reference`),
}

var openAIImageURL = shape{fields: fields{"url": fetchedURL}}

func urlOrObject(w *modelWalk, field []byte, v value) {
	if v.kind() != '{' {
		fetchedURL(w, field, v)
		return
	}
	needsField("url")(w, "", v)
	openAIImageURL.read(w, v)
}

// openAIMedia holds the pictures and sound that a tool gave.
var openAIMedia = shape{fields: fields{}.with(fetchedURL, "url image_url thumbnail_url audio_url")}

var openAIVideo = shape{orText: true, fields: fields{"audio": one(&openAIMedia), "frames": list(&openAIMedia)}}

// openAIItem is an item of a conversation. The record of what a provider's tool
// did runs nothing, unless the tool is declared again.
var openAIItem = shape{
	orText: true,
	fields: fields{
		"content": list(&openAIPart),
		"output":  oneOrList(&openAIPart),
		"tools":   list(&openAITool),
		"file_id": usesState,
	},
	kinds: kindsOf(map[string]kind{
		"":                           {effect: messageOrReference},
		"item_reference":             {effect: isState("item_reference")},
		"configuration_update":       {fields: fields{"tools": one(&openAIToolUpdate)}},
		"shell_call":                 {fields: fields{"environment": shellEnvironment}},
		"shell_call_output":          {fields: fields{"output": list(&shape{})}},
		"video_metadata_call_output": {fields: fields{"output": one(&shape{orText: true})}},
		"video_read_call_output":     {fields: fields{"output": one(&openAIVideo)}},
		"code_interpreter_call":      {fields: fields{"outputs": list(&openAIMedia), "container_id": usesState}},
		"web_search_call":            {fields: fields{"results": list(&openAISearchResult)}},
		"mcp_list_tools":             {fields: fields{"tools": inert}, effect: isProviderTool("mcp")},
		"mcp_approval_response":      {effect: isProviderTool("mcp")},
	}, kind{}, `message agent_message reasoning reasoning_deadline current_time_reminder compaction compaction_trigger
		additional_tools function_call function_call_output custom_tool_call custom_tool_call_output
		computer_call computer_call_output local_shell_call local_shell_call_output apply_patch_call
		apply_patch_call_output tool_search_call tool_search_output video_metadata_call video_read_call
		clock_call clock_call_output file_search_call image_generation_call mcp_approval_request mcp_call
		multi_agent_call multi_agent_call_output program program_output`),
}

var openAISearchResult = shape{
	fields: fields{}.with(fetchedURL, "image_url thumbnail_url").with(inert, "url source_website_url"),
}

// messageOrReference reads an item with no type.
func messageOrReference(w *modelWalk, _ string, item value) {
	if item.get("id").isSet() && !item.get("content").isSet() {
		w.add(storedState, "item_reference")
	}
}

var openAIToolUpdate = shape{
	isClosed: true,
	fields:   fields{"add": list(&openAIToolEntry), "replace": list(&openAIToolEntry), "remove": inert},
}

var openAIToolEntry = shape{
	isClosed: true,
	fields:   fields{"definition": one(&openAITool), "reference": one(&openAIToolChoice)},
}

// openAITool is a declaration of a tool, and openAIToolChoice names one. Each
// holds others, so init sets them.
var openAITool, openAIToolChoice shape

func init() {
	// Chat Completions puts the name one level down.
	named := kind{effect: func(w *modelWalk, kind string, tool value) {
		if inner := tool.get(kind); inner.kind() == '{' {
			tool = inner
		}
		runsInGuest(w, kind, tool)
	}}
	openAITool = shape{
		fields: fields{"tools": list(&openAITool)}.with(inert, "name function custom"),
		kinds: kindsOf(map[string]kind{
			"function":    named,
			"custom":      named,
			"namespace":   {},
			"shell":       {fields: fields{"environment": inert}, effect: runsInItsEnvironment},
			"tool_search": {fields: fields{"execution": inert}, effect: runsWhereItSays},
			"video_read":  {fields: fields{"execution": inert}, effect: runsWhereItSays},
			"web_search":  {fields: fields{"external_web_access": inert}, effect: searchesTheWeb},
			"mcp":         {fields: fields{}.with(inert, "server_url allowed_tools"), effect: runsAtProvider},
		}, kind{effect: runsInGuest}, "local_shell apply_patch computer computer_use_preview"),
		otherKind: runsAtProvider,
	}
	openAIToolChoice = shape{
		orText: true,
		fields: fields{
			"tools":         list(&openAIToolChoice),
			"allowed_tools": one(&shape{fields: fields{"tools": list(&openAIToolChoice)}}),
		},
		kinds: kindsOf(nil, kind{}, `allowed_tools function custom namespace shell local_shell apply_patch computer
			computer_use computer_use_preview tool_search video_read`),
		otherKind: runsAtProvider,
	}
}

// runsWhereItSays is for a tool that the provider runs by default.
func runsWhereItSays(w *modelWalk, kind string, tool value) {
	if tool.get("execution").is("client") {
		w.add(guestTools, kind)
	} else {
		w.add(providerTools, kind)
	}
}

func runsInItsEnvironment(w *modelWalk, kind string, tool value) {
	if isLocal(tool.get("environment")) {
		w.add(guestTools, kind)
	} else {
		w.add(providerTools, kind)
	}
}

func shellEnvironment(w *modelWalk, _ []byte, environment value) {
	if !isLocal(environment) {
		w.add(providerTools, "shell")
	}
}

// isLocal reports whether a shell's environment is the caller's, as it is by default.
func isLocal(environment value) bool {
	for key, member := range environment.members() {
		if key.is("type") {
			return member.is("local")
		}
	}
	return !environment.isSet()
}

// searchesTheWeb tells a search of the provider's own index from a live one, so
// that a policy can accept the first alone.
func searchesTheWeb(w *modelWalk, kind string, tool value) {
	if tool.get("external_web_access").kind() == 'f' {
		kind += ".cached"
	}
	w.add(providerTools, kind)
}

func storesByDefault(w *modelWalk, _ string, body value) {
	if !body.get("store").isSet() {
		w.add(storedState, "store")
	}
}

// searchesByItself reports whether a model searches the web with no tool declared.
func searchesByItself(name string) bool { return strings.Contains(fold(name), "search") }

// textOrTokens refuses objects, by which other servers take pictures from URLs.
func textOrTokens(w *modelWalk, field []byte, v value) {
	for _, inner := range v.nodes[v.index:v.nodes[v.index].next] {
		if v.text[inner.start] == '{' {
			w.addBadValue(string(field))
			return
		}
	}
}
