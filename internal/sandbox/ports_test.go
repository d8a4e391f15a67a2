//go:build linux

package sandbox

import (
	"errors"
	"testing"

	"postern/gateway"
	"postern/test/want"
)

func TestPortsTakeOnlySoManyConnections(t *testing.T) {
	s := &Sandbox{Guest: &Guest{inherited: State{Gateway: &gateway.State{}}}, ports: newPorts()}
	for range maxPortSessions {
		want.NoError(t, s.takeSession())
	}
	want.Equal(t, errors.Is(s.takeSession(), ErrTooManySessions), true)
	s.ports.releaseSession()
	want.NoError(t, s.takeSession())
}
