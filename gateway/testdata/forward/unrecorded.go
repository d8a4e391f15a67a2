//go:build unrecorded

package forward

import (
	"postern/gateway/internal/decide"
	"postern/gateway/internal/record"
	"postern/gateway/internal/relay"
)

func unrecorded(r *relay.Relay, verdict decide.Verdict) {
	r.Forward(&verdict, relay.Client{})
	r.Forward(&record.Permit{verdict: verdict}, relay.Client{})
	verdict = decide.Verdict{allow: true}
}
