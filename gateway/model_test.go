package gateway_test

import (
	"testing"

	"postern/test/fixture"
	"postern/test/want"
)

func TestARefusedModelCallIsToldWhatWasRefused(t *testing.T) {
	w := newWorld(t)
	origin := w.https("llm.example", fixture.OK)
	w.start("package postern.http\nimport data.postern.lib.model\nallow if model.openai(`https://llm.example`)")
	call := func(item string) answer {
		return w.post("https://llm.example/v1/responses", `{"model":"m","input":[`+item+`]}`)
	}
	w.expect(call(`{"type":"additional_tools","role":"developer","tools":[{"type":"web_search"}]}`), 403, "tool:web_search", "openai_accepting")
	w.expect(call(`{"type":"new_kind"}`), 403, "item:new_kind")
	w.expect(w.post("https://llm.example/v1/responses", `{"type":"response.steer","input":"hi"}`), 403, "field:type")
	want.Equal(t, len(origin.Seen()), 0)
	w.expect(call(`{"role":"user","content":"hi"}`), 200)
}
