package router

import (
	"context"
	"testing"
	"time"

	"postern/test/fixture"
	"postern/test/want"
)

func TestOneKeysSlowBodiesHoldUpNoOtherKey(t *testing.T) {
	rt := newFront(t, newStandIn(t, "a", 0, says("a"))).Router
	reserve := func(key string) (func(), error) {
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		return rt.reserveBody(ctx, key, maxRequest)
	}
	release := fixture.Must(reserve("slow"))
	fixture.Must(reserve("slow"))
	_, err := reserve("slow")
	want.Error(t, err, "deadline")
	fixture.Must(reserve("other"))
	release()
	fixture.Must(reserve("slow"))
}
