package ca_test

import (
	"testing"
	"testing/synctest"
	"time"

	"postern/gateway/internal/ca"
	"postern/test/fixture"
	"postern/test/want"
)

func TestALeafIsCachedAndReissuedBeforeItExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		authority := fixture.Must(ca.New("test"))
		first := fixture.Must(authority.Leaf("a.example"))
		want.Equal(t, fixture.Must(authority.Leaf("a.example")) == first, true)
		time.Sleep(time.Until(first.Leaf.NotAfter) - time.Hour)
		want.Equal(t, fixture.Must(authority.Leaf("a.example")).Leaf.NotAfter.After(first.Leaf.NotAfter), true)
	})
}
