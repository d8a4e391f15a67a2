package facts

import (
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"postern/policy"
	"postern/test/want"
)

const (
	messagesPath  = "/v1/messages"
	responsesPath = "/v1/responses"
	chatPath      = "/v1/chat/completions"
	geminiPath    = "/v1beta/models/m:generateContent"
	modelOrigin   = "https://model.example"
)

func modelRequest(path string) *policy.Input {
	in := post(path)
	in.Origin, in.Path, in.RawPath = modelOrigin, path, path
	return in
}

func upgradeRequest(path string) *policy.Input {
	in := modelRequest(path)
	in.Method, in.Upgrade, in.ContentLength = http.MethodGet, "websocket", 0
	return in
}

func modelOf(t *testing.T, path, body string) *policy.Model {
	t.Helper()
	got, err := read(t, modelRequest(path), asJSON, body, policy.BodyModel)
	want.NoError(t, err)
	return got[0].Model
}

// findings lists what reaches out or is unknown.
func findings(model *policy.Model) string {
	return strings.Join(slices.Concat(model.Tools.Provider, model.URLs, model.Unknown), " ")
}

func withModel(fields string) string { return `{"model":"m",` + fields + `}` }

func says(blocks string) string { return `"messages":[{"role":"user","content":[` + blocks + `]}]` }

func wantFindings(t *testing.T, path string, tests map[string]string) {
	t.Helper()
	for fields, expected := range tests {
		if got := findings(modelOf(t, path, withModel(fields))); got != expected {
			t.Errorf("%s\n gave %q, want %q", fields, got, expected)
		}
	}
}

func TestWhatAnthropicWouldRunOrFetchIsFound(t *testing.T) {
	const link = `{"type":"image","source":{"type":"url","url":"https://a.example/b"}}`
	const addition = `{"type":"tool_addition","tool":{"type":"tool_definition","definition":{"type":"web_fetch_20250910","name":"web_fetch"}}}`
	wantFindings(t, messagesPath, map[string]string{
		`"tools":[{"name":"a"},{"type":null,"name":"b"},{"type":"bash_20250124"},{"type":"browser_toolset_20260801"}]`: "",
		`"tools":null,"container":null,"mcp_servers":[],"system":"x","future":null`:                                    "",
		`"tools":[{"type":"web_search_20250305"},{"type":"bash_code_execution_1"}]`:                                    "bash_code_execution_1 web_search_20250305",
		`"tools":[{"type":"mcp_toolset","tools":[{"name":"a"}]}]`:                                                      "mcp_toolset",
		`"mcp_servers":[{"url":"https://a.example"}],"container":"c"`:                                                  "container mcp_servers",

		says(addition): "web_fetch_20250910",
		says(`{"type":"compaction","tool_changes":[` + addition + `]}`):              "web_fetch_20250910",
		says(`{"type":"tool_addition","tool":{"type":"mcp_toolset_reference"}}`):     "mcp_toolset",
		says(`{"type":"tool_addition","tool":{"type":"tool_reference","name":"a"}}`): "",
		says(`{"type":"container_upload","file_id":"f"}`):                            "container",
		`"system":[` + addition + `]`:                                                "web_fetch_20250910",
		says(link):                                                                   "https://a.example/b",
		says(`{"type":"tool_result","content":[{"type":"document","source":{"type":"content","content":[` + link + `]}}]}`): "https://a.example/b",
		says(`{"type":"image","source":{"url":"https://a.example/b","type":"base64"}}`):                                     "https://a.example/b",
		says(`{"type":"search_result","source":"https://a.example/b","content":[{"type":"text"}]}`):                         "",
		says(`{"type":"hologram"}`): "item:hologram",
		says(`{"type":"text","audio_url":"https://a.example/b","parsed_output":{}}`): "field:audio_url",
		`"context_management":{"edits":[{"type":"archive"}]},"plugins":[]`:           "field:plugins item:archive",
	})
}

func TestWhatOpenAIWouldRunOrFetchIsFound(t *testing.T) {
	const search = `{"type":"web_search"}`
	wantFindings(t, responsesPath, map[string]string{
		`"input":[{"type":"additional_tools","role":"developer","tools":[` + search + `]}]`:               "web_search",
		`"input":[{"type":"tool_search_output","tools":[{"type":"namespace","tools":[` + search + `]}]}]`: "web_search",
		`"input":[{"type":"configuration_update","tools":{"add":[{"definition":` + search + `}]}}]`:       "web_search",
		`"input":[{"type":"configuration_update","tools":{"replace":[{"reference":` + search + `}]}}]`:    "web_search",
		`"input":[{"type":"configuration_update","tools":{"remove":[` + search + `]}}]`:                   "",
		`"input":[{"type":"mcp_approval_response","approve":true}]`:                                       "mcp",
		`"input":[{"type":"shell_call","environment":{"type":"container_reference"}}]`:                    "shell",
		`"tool_choice":{"type":"allowed_tools","tools":[` + search + `,{"type":"function"}]}`:             "web_search",

		`"tools":[{"type":"namespace","tools":[{"type":"function","name":"a"}]},{"type":"tool_search","execution":"client"}]`: "",
		`"tools":[{"type":"shell","environment":{"type":"local"}},{"type":"shell","environment":null},{"type":"computer"}]`:   "",
		`"tools":[{"type":"tool_search"},{"type":"shell","environment":{"type":"container_auto"}}]`:                           "shell tool_search",
		`"tools":[{"type":"web_search","external_web_access":false}]`:                                                         "web_search.cached",
		`"tools":[{"type":"mcp","server_url":"https://a.example"},{"type":"teleport"}]`:                                       "mcp teleport",
		`"prompt":{"id":"p"},"multi_agent":{"enabled":true}`:                                                                  "multi_agent prompt",
		`"prompt":null,"input":[{"role":"user","content":[{"type":"input_image","image_url":null,"file_id":"f"}]}]`:           "",

		`"input":[{"role":"user","content":[{"type":"input_file","file_url":"https://a.example/b"}]}]`:                          "https://a.example/b",
		`"input":[{"role":"user","content":[{"type":"input_file","file_data":"https://a.example/b"}]}]`:                         "https://a.example/b",
		`"input":[{"type":"computer_call_output","output":{"type":"computer_screenshot","image_url":"https://a.example/b"}}]`:   "https://a.example/b",
		`"input":[{"type":"video_read_call_output","output":{"frames":[{"image_url":"https://a.example/b"}]}}]`:                 "https://a.example/b",
		`"input":[{"type":"function_call_output","output":[{"type":"input_image","image_url":"data:image\/png;base64,AA=="}]}]`: "",
	})
	wantFindings(t, chatPath, map[string]string{
		`"web_search_options":{}`:   "web_search_options",
		`"web_search_options":null`: "",
		says(`{"type":"image_url","image_url":{"url":"https://a.example/b"}}`): "https://a.example/b",
		says(`{"type":"image_url","image_url":"https://a.example/b"}`):         "https://a.example/b",
		says(`{"type":"file","file":{"file_data":"JVBERi0="}}`):                "",
	})
	wantFindings(t, "/v1/embeddings", map[string]string{`"input":[[1,2]]`: "", `"input":[{"image":"https://a.example"}]`: "value:input"})
	want.Equal(t, findings(modelOf(t, chatPath, `{"model":"o3-deep-Research"}`)), "search_model")
}

func TestWhatGeminiWouldRunOrFetchIsFound(t *testing.T) {
	wantFindings(t, geminiPath, map[string]string{
		`"tools":[{"functionDeclarations":[{"name":"a"}],"googleSearch":null},{"computer_use":{}}]`:      "",
		`"tools":[{"googleSearch":{}},{"url_context":{}},{"teleport":{}}]`:                               "googleSearch urlContext field:teleport",
		`"generateContentRequest":{"tools":{"codeExecution":{}}},"cached_content":"c"`:                   "cachedContent codeExecution",
		`"contents":{"parts":{"file_data":{"fileUri":"https://a.example/b"}}}`:                           "https://a.example/b",
		`"contents":[{"parts":[{"functionResponse":{"parts":[{"fileData":{"file_uri":"gs://a/b"}}]}}]}]`: "gs://a/b",
		`"generationConfig":{"responseFormat":[{"video":{"gcsUri":"gs://a/b"}}]}`:                        "gs://a/b",
	})
	in := modelRequest(geminiPath)
	for _, test := range []struct{ parameter, contentType, findings string }{
		{"alt", "application/json; charset=utf-8", ""},
		{"$ct", "application/json", "value:encoding"},
		{"alt", "application/x-protobuf", "value:encoding"},
	} {
		in.Query = map[string][]string{test.parameter: {"x"}}
		got, err := read(t, in, headers("Content-Type", test.contentType), `{}`, policy.BodyModel)
		want.NoError(t, err)
		want.Equal(t, findings(got[0].Model), test.findings)
	}
}

func TestOtherSpellingsAndFormsAreUnknown(t *testing.T) {
	wantFindings(t, messagesPath, map[string]string{
		`"Tools":[{"type":"web_search_1"}]`:                           "field:Tools",
		`"t\u006fols":[{"typ\u0065":"web\u005fsearch_1"}]`:            "web_search_1",
		`"tools":[{"TYPE":"custom"}]`:                                 "field:TYPE",
		`"tools":[{"type\u0000":"web_search_1"}]`:                     "web_search_1 field:type\x00",
		`"tools":[{"type":["web_search_1"]},{"type":""}]`:             "value:type",
		`"tools":{"0":{"type":"web_search_1"}}`:                       "value:tools",
		`"tools":["web_search",[{"type":"web_search_1"}]]`:            "value:tools",
		says(`{"type":"image","ſource":{"type":"url"}}`):              "field:ſource",
		says(`{"type":"image","source":"https://a.example"}`):         "value:source",
		says(`{"type":"image","source":{"type":"url"}}`):              "value:url",
		says(`{"source":{"type":"url","url":["https://a.example"]}}`): "value:type value:url",
	})
	wantFindings(t, responsesPath, map[string]string{
		`"tools":[{"type":"tool_search","Execution":"client"}]`:       "field:Execution",
		`"tools":[{"type":"shell","environment":{"Type":"local"}}]`:   "shell",
		`"tools":[{"type":"shell","environment":"container"}]`:        "shell",
		`"input":[{"content":[{"type":"input_image","imageUrl":1}]}]`: "field:imageUrl",
		`"type":"session.update"`:                                     "field:type item:session.update",
	})
	for body, expected := range map[string]string{`[]`: "value:body value:model", `null`: "value:body value:model", `{}`: "value:model", `{"model":1}`: "value:model"} {
		want.Equal(t, findings(modelOf(t, messagesPath, body)), expected)
	}
}

func TestUsersDataIsNotTakenForProtocol(t *testing.T) {
	const data = `{"type":"web_search","tools":[{"type":"mcp"}],"source":{"type":"url","url":"https://a.example"},"image_url":"https://a.example","fileData":{"fileUri":"gs://a"}}`
	wantFindings(t, messagesPath, map[string]string{
		`"tools":[{"name":"a","input_schema":` + data + `,"input_examples":[` + data + `]}],` + says(`{"type":"tool_use","input":`+data+`}`): "",
	})
	wantFindings(t, responsesPath, map[string]string{
		`"tools":[{"type":"function","parameters":` + data + `}],"input":[{"type":"tool_search_call","arguments":` + data + `}],"metadata":` + data: "",
	})
	wantFindings(t, geminiPath, map[string]string{
		`"contents":[{"parts":[{"functionCall":{"args":` + data + `}},{"functionResponse":{"response":` + data + `}}]}]`: "",
	})
}

func TestURLsKeepNoSecretAndHaveOneReading(t *testing.T) {
	for address, expected := range map[string]string{
		"HTTPS://me:hunter2@A.example:8443/B;s=hunter2?k=hunter2#hunter2": "https://a.example:8443/B",
		"https://a.example?hunter2":                                       "https://a.example/",
		"http://[::1]/a":                                                  "http://[::1]/a",
		"https://a.example/" + strings.Repeat("b", 300):                   "https://a.example/" + strings.Repeat("b", 238) + "…",
		`https://a.example\@b.example/`:                                   "value:image_url",
		"https://a.example@b.example@c.example/":                          "value:image_url",
		"https://a.example/public/%2e%2e/private":                         "value:image_url",
		"https://a.example:" + strings.Repeat("1", maxURL):                "value:image_url",
		"ht\ttps://a.example/":                                            "value:image_url",
		"//a.example/":                                                    "value:image_url",
	} {
		quoted, _ := json.Marshal(address)
		wantFindings(t, chatPath, map[string]string{says(`{"type":"image_url","image_url":` + string(quoted) + `}`): expected})
	}
}

func TestStoredStateIsAFact(t *testing.T) {
	for _, test := range []struct{ path, fields, state string }{
		{responsesPath, `"store":false,"conversation":null`, ""},
		{responsesPath, `"store":null`, "store"},
		{responsesPath, `"store":true,"conversation":"c","previous_response_id":"r"`, "conversation previous_response_id store"},
		{responsesPath, `"store":false,"input":[{"id":"m"},{"role":"user","content":[{"type":"input_file","file_id":"f"}]}]`, "file_id item_reference"},
		{responsesPath + "/compact", `"input":"a"`, ""},
		{chatPath, `"n":1`, ""},
		{chatPath, `"store":true`, "store"},
		{messagesPath, `"thread":{"type":"create"},` + says(`{"type":"image","source":{"type":"file","file_id":"f"}}`), "file_id thread"},
		{messagesPath, `"diagnostics":{"previous_message_id":"m"}`, "diagnostics"},
		{geminiPath, `"cached_content":"c"`, "cachedContent"},
	} {
		want.Equal(t, strings.Join(modelOf(t, test.path, withModel(test.fields)).State, " "), test.state)
	}
}

func TestThePathNamesTheAPIAndSometimesTheModel(t *testing.T) {
	for path, expected := range map[string]string{
		"/proxy/V1//Messages/": "anthropic m",
		"/model/us.anthropic.claude-v1:0/invoke-with-response-stream":                 "anthropic us.anthropic.claude-v1:0",
		"/v1/projects/p/locations/l/publishers/anthropic/models/c@1:streamRawPredict": "anthropic c@1",
		"/openai/deployments/d/chat/completions":                                      "openai d",
		"/openai/v1/responses":                                                        "openai m",
		"/v1/projects/p/locations/l/publishers/google/models/g:generateContent":       "gemini g",
	} {
		model := modelOf(t, path, `{"model":"m"}`)
		want.Equal(t, model.API+" "+model.Name, expected)
	}
	for _, path := range []string{"/", "/channels/1/messages", "/model/invoke", "/model/other/invoke", "/v1/files"} {
		if model := modelOf(t, path, "not read"); model != nil {
			t.Errorf("%s gave %+v", path, model)
		}
	}
	want.Equal(t, modelOf(t, messagesPath, withModel(`"fallbacks":[{"model":"b"},{"model":"a"}]`)).Fallbacks, []string{"a", "b"})
}

func TestToolsAreListedOnceByName(t *testing.T) {
	const tools = `"tools":[{"type":"function","function":{"name":"b"}},{"type":"custom","name":"a"},{"type":"function","name":"b"},{"type":"local_shell"}]`
	want.Equal(t, modelOf(t, chatPath, withModel(tools)).Tools.Guest, []string{"a", "b", "local_shell"})
}

func loadPolicy(t *testing.T, rules string) *policy.Policy {
	t.Helper()
	p, err := policy.Load(t.Context(), policy.Sources{Modules: []string{"package postern.http\nimport data.postern.lib.model\n" + rules}})
	want.NoError(t, err)
	return p
}

const allModels = `allow if model.anthropic("` + modelOrigin + `")
allow if model.openai("` + modelOrigin + `")
allow if model.gemini("` + modelOrigin + `")
`

// judge goes a request's way, and makes sure that the library needs nothing but input.model.
func judge(t *testing.T, p *policy.Policy, in *policy.Input, body []byte) (*policy.Input, policy.Decision) {
	t.Helper()
	need, err := p.Needs(t.Context(), in)
	want.NoError(t, err)
	want.Equal(t, need, policy.BodyModel)
	got, err := FromMessage(t.Context(), nil, []*policy.Input{in}, body, need, false)
	want.NoError(t, err)
	decision, err := p.Decide(t.Context(), policy.HTTP, got[0])
	want.NoError(t, err)
	return got[0], decision
}

// The file holds what the providers' Python SDKs, Claude Code, Codex and Gemini
// CLI sent to a mock, with their prose and schemas taken out.
func TestCallsOfRealClientsAreAllowed(t *testing.T) {
	p := loadPolicy(t, allModels)
	file, err := os.ReadFile("testdata/calls.jsonl")
	want.NoError(t, err)
	for line := range strings.Lines(string(file)) {
		var call struct {
			Client, Path string
			WebSocket    bool
			Body         json.RawMessage
		}
		want.NoError(t, json.Unmarshal([]byte(line), &call))
		in := modelRequest(call.Path)
		if call.WebSocket {
			in = upgradeRequest(call.Path)
		}
		if judged, decision := judge(t, p, in, call.Body); !decision.Allow {
			t.Errorf("%s at %s: %q", call.Client, call.Path, ModelAdvice(judged.Model))
		}
	}
}

func TestAWebSocketIsAllowedAndEachMessageJudged(t *testing.T) {
	p := loadPolicy(t, allModels)
	decision, err := p.Decide(t.Context(), policy.HTTP, upgradeRequest(responsesPath))
	want.NoError(t, err)
	want.Equal(t, decision.Allow, true)
	for message, isAllowed := range map[string]bool{
		`{"type":"response.create","model":"m","input":"hi"}`:                                              true,
		`{"type":"response.steer","previous_response_id":"r","input":"hi"}`:                                true,
		`{"type":"response.create","model":"m","tools":[{"type":"web_search"}]}`:                           false,
		`{"type":"response.create","model":"m","response":{"tools":[{"type":"web_search"}]}}`:              false,
		`{"type":"response.inject","input":[{"type":"additional_tools","tools":[{"type":"web_search"}]}]}`: false,
		`[{"type":"response.create","model":"m"}]`:                                                         false,
	} {
		if _, decision := judge(t, p, upgradeRequest(responsesPath), []byte(message)); decision.Allow != isAllowed {
			t.Errorf("%s: %+v", message, decision)
		}
	}
	_, err = FromMessage(t.Context(), nil, []*policy.Input{upgradeRequest(responsesPath)}, []byte("\x00binary"), policy.BodyModel, false)
	want.Error(t, err, "as JSON")
}

func TestAdviceNamesWhatTheLibraryRefusesAndWorks(t *testing.T) {
	body := []byte(withModel(`"tools":[{"type":"web_search"}],"input":[{"type":"hologram","content":[{"type":"input_image","image_url":"https://a.example/b"}]}]`))
	judged, decision := judge(t, loadPolicy(t, allModels+`deny contains reason if some reason in model.refusals(set())`), modelRequest(responsesPath), body)
	advice := ModelAdvice(judged.Model)
	want.Equal(t, slices.Sorted(slices.Values(advice[:3])), slices.Sorted(slices.Values(decision.Reasons)))
	want.Has(t, advice[3], "model.openai_accepting")

	accepting := `allow if model.openai_accepting("` + modelOrigin + `", {"tool:web_search", "url:https://a.example", "item:hologram"})`
	_, decision = judge(t, loadPolicy(t, accepting), modelRequest(responsesPath), body)
	want.Equal(t, decision.Allow, true)
	want.Equal(t, ModelAdvice(modelOf(t, messagesPath, `{"model":"m"}`)), nil)
	want.Equal(t, len(ModelAdvice(modelOf(t, messagesPath, objectWithKeys(100)))), 7)
}

func TestALargeCallsRecordedInputIsSmall(t *testing.T) {
	p := loadPolicy(t, allModels)
	judged, decision := judge(t, p, modelRequest(messagesPath), []byte(largeCall()))
	want.Equal(t, decision.Allow, true)
	if recorded := policy.Recorded(policy.HTTP, judged, p); len(recorded) > 2<<10 {
		t.Errorf("%d bytes are recorded: %s", len(recorded), recorded)
	}
}

func FuzzModelCall(f *testing.F) {
	f.Add(withModel(says(`{"type":"tool_result","content":[{"type":"image","source":{"type":"url","url":"https://a.example/b"}}]}`)))
	f.Add(withModel(`"tools":[{"type":"shell","environment":{}}],"input":[{"type":"additional_tools","tools":[{"type":"function"}]}]`))
	f.Add(`{"contents":[{"parts":[{"fileData":{"fileUri":"gs://a/b"}}]}],"fallbacks":"default","prompt":[[1]]}`)
	f.Fuzz(func(t *testing.T, body string) {
		for _, path := range []string{messagesPath, responsesPath, chatPath, geminiPath, "/v1/completions"} {
			got, err := read(t, modelRequest(path), asJSON, body, policy.BodyModel)
			if err == nil && body != "" && got[0].Model == nil {
				t.Fatalf("%s: a message with no input.model would pass for an upgrade", path)
			}
			if err != nil && !errors.Is(err, ErrTooLarge) && libraryAccepts([]byte(body)) {
				t.Fatalf("%s: %v", path, err)
			}
		}
	})
}
