//go:build linux

package server

import (
	"cmp"

	"postern/internal/guest/agentproto"
)

const (
	// envdVersion is that of each guest that this release boots.
	envdVersion = agentproto.EnvdVersion
	// firstEnvdVersion is that of the agent in a snapshot of the first release.
	firstEnvdVersion = "0.5.7"
)

// envdVersion tells the SDKs which calls they may make. A stored guest keeps the agent that it booted with.
func (b *box) envdVersion() string {
	if l := b.live.Load(); l != nil {
		return cmp.Or(l.Guest.EnvdVersion(), firstEnvdVersion)
	}
	if state := b.record.Load().State; state != nil {
		return cmp.Or(state.EnvdVersion, firstEnvdVersion)
	}
	return envdVersion
}
