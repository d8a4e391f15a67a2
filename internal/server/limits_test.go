//go:build linux

package server

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"

	"postern/gateway"
	"postern/internal/config"
	"postern/test/fixture"
	"postern/test/want"
)

// withoutProfiles returns a server with the keys "a" and "b". It answers 403 to a create call that passes all other checks.
func withoutProfiles() *Server {
	s := &Server{name: defaultName, keys: keyring{}, boxes: map[string]*box{}, memory: gateway.NewMemoryPool(1 << 30), totalMemory: 1 << 30}
	for _, key := range []string{"a", "b"} {
		s.keys[sha256.Sum256([]byte(key))] = newCaller(key, config.Key{}, 0)
	}
	s.metrics = newMetrics(s)
	return s
}

func ask(handler http.Handler, key, method, path string, body io.Reader) *httptest.ResponseRecorder {
	request := httptest.NewRequest(method, path, body)
	request.Header.Set("X-API-Key", key)
	answer := httptest.NewRecorder()
	handler.ServeHTTP(answer, request)
	return answer
}

func TestACreateCallIsHeldToItsSizesAndCannotSetLimits(t *testing.T) {
	handler := withoutProfiles().Handler()
	for name, c := range map[string]struct {
		body   string
		status int
		says   string
	}{
		"large variables":     {`{"env": {"A": "` + strings.Repeat("x", maxEnv-3) + `"}}`, 403, "no template"},
		"too large variables": {`{"env": {"A": "` + strings.Repeat("x", maxEnv-2) + `"}}`, 400, "2 MiB"},
		"too large a body":    {strings.Repeat(" ", maxRequest+1), 413, "32 MiB"},
		"limits":              {`{"limits": {"memory": "8G"}}`, 501, "limits"},
	} {
		t.Run(name, func(t *testing.T) {
			// A reader of another type hides the length, as a chunked body does.
			for _, body := range []io.Reader{strings.NewReader(c.body), io.MultiReader(strings.NewReader(c.body))} {
				answer := ask(handler, "a", "POST", "/postern/v1/sandboxes", body)
				want.Equal(t, answer.Code, c.status)
				want.Has(t, answer.Body.String(), c.says)
			}
		})
	}
}

func TestLargeBodiesWaitOnlyForThoseOfTheirOwnKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		handler := withoutProfiles().Handler()
		large := strings.Repeat(" ", 2*smallRequest)
		answers := make(chan int, 8)
		send := func(key string, body io.Reader) {
			go func() { answers <- ask(handler, key, "POST", "/sandboxes", body).Code }()
			synctest.Wait()
		}
		unfinished, finish := io.Pipe()
		// A body of unknown length counts as the largest.
		for range maxBodies / maxRequest {
			send("a", io.MultiReader(strings.NewReader(large), unfinished))
		}
		send("a", strings.NewReader(large))
		want.Equal(t, len(answers), 0)

		send("a", strings.NewReader("{}"))
		send("b", strings.NewReader(large))
		want.Equal(t, len(answers), 2)

		finish.Close()
		for range maxBodies/maxRequest + 3 {
			want.Equal(t, <-answers, http.StatusForbidden)
		}
	})
}

func TestCommandsWaitUntilTheGuestHasTakenEarlierOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLive(nil)
		reserve := func(ctx context.Context, size uint32) (func(), error) {
			head := binary.BigEndian.AppendUint32([]byte{0}, size)
			return l.reserveCommand(httptest.NewRequestWithContext(ctx, "POST", "/", bytes.NewReader(head)), nil)
		}
		_, err := reserve(t.Context(), maxCommand+1)
		want.Error(t, err, "4 MiB")

		sent := fixture.Must(reserve(t.Context(), maxCommand))
		fixture.Must(reserve(t.Context(), maxCommand))
		third := make(chan error, 1)
		go func() {
			_, err := reserve(t.Context(), 100)
			third <- err
		}()
		synctest.Wait()
		want.Equal(t, len(third), 0)
		sent()
		want.NoError(t, <-third)
	})
}

func TestASandboxTakesSoManyCallsAtOnce(t *testing.T) {
	s := withoutProfiles()
	b, l := newBox(record{Token: "token"}), newLive(nil)
	b.live.Store(l)
	s.boxes["one"] = b
	start := func() *httptest.ResponseRecorder {
		request := httptest.NewRequest(http.MethodPost, "/process.Process/Start", nil)
		request.Header = http.Header{"E2b-Sandbox-Id": {"one"}, "X-Access-Token": {"token"}}
		answer := httptest.NewRecorder()
		s.toGuest(answer, request)
		return answer
	}
	l.guestCalls.used.Store(maxGuestCalls - 1)
	for range 2 {
		want.Has(t, start().Body.String(), "send one Connect message")
	}
	l.guestCalls.used.Store(maxGuestCalls)
	want.Equal(t, start().Code, http.StatusTooManyRequests)
}

func TestAKeyReadsSoManyLogsAtOnce(t *testing.T) {
	s := withoutProfiles()
	s.auditDir = t.TempDir()
	s.keys[sha256.Sum256([]byte("a"))].logReaders.used.Store(leastLogReaders)
	path := "/postern/v1/sandboxes/" + s.newID() + "/audit"
	want.Equal(t, ask(s.Handler(), "a", "GET", path, nil).Code, http.StatusTooManyRequests)
	want.Equal(t, ask(s.Handler(), "b", "GET", path, nil).Code, http.StatusNotFound)
}

func TestAGrantNamesAFewShortMethods(t *testing.T) {
	want.NoError(t, checkMethods([]string{"GET", "VERSION-CONTROL"}))
	want.Error(t, checkMethods(make([]string, maxGrantMethods+1)), "32 methods")
	want.Error(t, checkMethods([]string{strings.Repeat("X", maxMethod+1)}), "32 bytes")
}

func TestMetricsShowThePoolOfMemory(t *testing.T) {
	metrics := ask(withoutProfiles().Handler(), "a", "GET", "/metrics", nil).Body.String()
	want.Has(t, metrics, "\npostern_memory_held_bytes 0\n", "\npostern_memory_total_bytes 1.073741824e+09\n")
}
