package gateway_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"postern/gateway"
	"postern/policy"
	"postern/test/fixture"
	"postern/test/want"
)

// A pipes is a listener that needs no socket, so that a test can use a made-up clock.
type pipes chan net.Conn

type pipeEnd struct{ net.Conn }

func (pipeEnd) LocalAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(11, 1, 2, 3), Port: 443} }

func (p pipes) Addr() net.Addr { return pipeEnd{}.LocalAddr() }

func (p pipes) Close() error {
	select {
	case p <- nil:
	default:
	}
	return nil
}

func (p pipes) Accept() (net.Conn, error) {
	if conn := <-p; conn != nil {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (p pipes) dial(context.Context, string, string) (net.Conn, error) {
	ours, theirs := net.Pipe()
	p <- pipeEnd{theirs}
	return ours, nil
}

func TestAResponseMayStaySilentForTenMinutes(t *testing.T) {
	allow := load(t, policy.Sources{Allow: patterns("11.1.2.3")})
	for _, http2 := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			ca, inside, outside := fixture.NewCA(), make(pipes, 1), make(pipes, 1)
			origin := &http.Server{TLSConfig: ca.TLS("11.1.2.3"), Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				for _, word := range []string{"late", "later"} {
					time.Sleep(11 * time.Minute)
					fmt.Fprint(w, word)
					_ = http.NewResponseController(w).Flush()
				}
			})}
			go origin.ServeTLS(outside, "", "") //nolint:errcheck // A failure shows below.
			defer time.Sleep(time.Minute)
			defer origin.Close()
			g := fixture.Must(gateway.New(gateway.Config{Policy: allow, Log: &memoryLog{}, Upstream: gateway.Upstream{Roots: ca.Pool(), Dial: outside.dial}}))
			go g.Serve(inside) //nolint:errcheck // A failure shows below.
			defer g.Close()
			roots := x509.NewCertPool()
			roots.AppendCertsFromPEM(g.CA())
			client := http.Client{Transport: &http.Transport{DialContext: inside.dial, TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: http2}}
			response, err := client.Get("https://11.1.2.3/")
			want.NoError(t, err)
			defer response.Body.Close()
			want.Equal(t, string(fixture.Must(io.ReadAll(response.Body))), "latelater")
		})
	}
}
