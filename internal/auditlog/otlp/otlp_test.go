package otlp_test

import (
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"postern/internal/auditlog/otlp"
	"postern/test/fixture"
	"postern/test/socketlog"
	"postern/test/want"
)

func TestWhatACollectorMissedIsDeliveredOnce(t *testing.T) {
	var isUp atomic.Bool
	bodies := make(chan string, 10)
	collector := fixture.NewOrigin(t, nil, func(w http.ResponseWriter, r *http.Request) {
		if !isUp.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		bodies <- string(fixture.Must(io.ReadAll(r.Body)))
	})
	var notices []string
	config := otlp.Config{
		Dir: socketlog.Write(t), Sandbox: "one", URL: "http://" + collector.Addr.String(), Client: &http.Client{},
		Notice: func(text string) { notices = append(notices, text) },
	}
	stop := otlp.Follow(config)
	stop()
	want.Has(t, strings.Join(notices, "\n"), "is behind", "503")

	isUp.Store(true)
	const recordsAndSeal = 6
	want.Equal(t, fixture.Must(otlp.CatchUp(t.Context(), config)), recordsAndSeal)
	want.Equal(t, fixture.Must(otlp.CatchUp(t.Context(), config)), 0)
	want.Equal(t, len(bodies), 1)
	want.Has(t, <-bodies,
		`{"key":"postern.socket","value":{"stringValue":"upgrade"}}`,
		`{"key":"gen_ai.usage.input_tokens","value":{"intValue":"360"}}`,
		`{"key":"gen_ai.usage.output_tokens","value":{"intValue":"70"}}`,
		`{"key":"gen_ai.usage.cache_read.input_tokens","value":{"intValue":"200"}}`,
		`{"key":"gen_ai.usage.cache_creation.input_tokens","value":{"intValue":"50"}}`,
		`{"key":"postern.tokens_estimated","value":{"boolValue":true}}`)
}
