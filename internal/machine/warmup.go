//go:build linux

package machine

import (
	"context"
	"time"

	"postern/internal/guest/agentproto"
)

// WarmUp has a guest that nobody waits for start a shell that does nothing, so
// that its first real command finds warm caches. Its failure only costs that time.
func (m *Machine) WarmUp() {
	ctx, cancel := context.WithTimeout(m.life, 10*time.Second)
	defer cancel()
	_ = m.call(ctx, agentproto.Request{Op: agentproto.WarmUp}, nil)
	// The SDKs run each command in bash, whose profile calls id. The profile itself is the image's code, and must not run unrecorded.
	_, _ = m.Spawn(ctx, Command{Args: []string{"/bin/sh", "-c", `/bin/bash -c ': "$(id -u)"'`}}, func() {})
}
