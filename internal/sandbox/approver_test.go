//go:build linux

package sandbox

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"postern/test/fixture"
	"postern/test/want"
)

func TestAPortThatAGuestPublishedIsNeverTheApprover(t *testing.T) {
	program := httptest.NewServer(http.HandlerFunc(fixture.OK))
	defer program.Close()
	client := http.Client{Transport: new(Profile).loopbackTransport()}
	call := func() error {
		response, err := client.Get(program.URL)
		if err != nil {
			return err
		}
		return response.Body.Close()
	}
	release := Protect(program.Listener)
	want.Error(t, call(), "Postern's own listener")
	release()
	want.NoError(t, call())
}
