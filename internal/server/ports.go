//go:build linux

package server

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"strconv"

	"postern/internal/fleet"
)

const (
	accessTokenHeader  = "X-Access-Token"
	trafficTokenHeader = "E2b-Traffic-Access-Token"

	// interpreterPort runs any code that it is sent, so it is never public. Its SDK sends the token.
	interpreterPort = 49999
	maxPortHeaders  = 64 << 10
)

// trafficToken opens a sandbox's ports, and tells nothing of its access token.
func (r *record) trafficToken() string {
	mac := hmac.New(sha256.New, []byte(r.Token))
	mac.Write([]byte("traffic"))
	return hex.EncodeToString(mac.Sum(nil))
}

func (s *Server) allowsPublicPorts(profile string) bool {
	p := s.profiles[profile]
	return p != nil && p.Options().Serve.PublicPorts
}

// mayReach also takes the access token, whose holder can do all that the guest can.
func (s *Server) mayReach(r *record, port uint16, header http.Header) bool {
	isPublic := r.Public && s.allowsPublicPorts(r.Profile) && port != interpreterPort
	return isPublic ||
		hmac.Equal([]byte(header.Get(trafficTokenHeader)), []byte(r.trafficToken())) ||
		hmac.Equal([]byte(header.Get(accessTokenHeader)), []byte(r.Token))
}

// toPort relays a request or a WebSocket to a guest's port, on a connection of its own.
func (s *Server) toPort(w http.ResponseWriter, r *http.Request, to target) {
	conn, sandbox, err := s.dialTarget(r, to)
	if err != nil {
		fail(w, err)
		return
	}
	defer conn.Close()
	(&httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host, r.Out.Trailer = "http", "guest", nil
			r.Out.Body = fleet.KeepEOF(r.Out.Body)
			r.SetXForwarded()
			s.withholdSecrets(r.Out.Header, sandbox)
			keepOwnCookies(r.Out.Header, to, s.domain())
		},
		Transport: &http.Transport{
			DialContext:       func(context.Context, string, string) (net.Conn, error) { return conn, nil },
			DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: maxPortHeaders,
		},
		ModifyResponse: func(response *http.Response) error {
			response.Header, response.Trailer = confine(response.Header, to), nil
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) {
			fail(w, problem{http.StatusBadGateway, "the sandbox's port " + to.port + " gave no answer in HTTP"})
		},
		FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
	}).ServeHTTP(noInterim{w}, r)
}

// dialTarget checks the token before it wakes or records anything.
func (s *Server) dialTarget(r *http.Request, to target) (net.Conn, *record, error) {
	port, err := strconv.ParseUint(to.port, 10, 16)
	if err != nil || to.port[0] == '0' {
		return nil, nil, problem{http.StatusBadRequest, "a port is a number from 1 to 65535, with no zero in front"}
	}
	b, err := s.lookUpForTraffic(r.Context(), to.sandbox)
	if err != nil {
		return nil, nil, err
	}
	sandbox := b.record.Load()
	if !s.mayReach(sandbox, uint16(port), r.Header) {
		return nil, nil, problem{http.StatusForbidden, "send the sandbox's traffic token in " + trafficTokenHeader}
	}
	_, l, err := s.reach(r.Context(), b)
	if err != nil {
		return nil, nil, err
	}
	conn, err := l.DialPort(r.Context(), uint16(port), r.RemoteAddr)
	if err != nil && asFault(err).Code == http.StatusInternalServerError {
		err = problem{http.StatusBadGateway, fmt.Sprintf("the sandbox is running, but its port %d is not open", port)}
	}
	return conn, sandbox, err
}
