// Package forward shows what the compiler lets a stage do.
package forward

import (
	"postern/gateway/internal/decide"
	"postern/gateway/internal/record"
	"postern/gateway/internal/relay"
)

func recorded(recorder *record.Recorder, r *relay.Relay, verdict decide.Verdict) {
	if permit, _ := recorder.Commit(verdict); permit != nil {
		r.Forward(permit, relay.Client{})
	}
}
