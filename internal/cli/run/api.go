//go:build linux

package run

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"time"

	"postern/internal/notice"
)

// An apiServer is where callers reach a server or a router.
type apiServer struct{ *http.Server }

func newAPIServer(listener net.Listener, certFile, keyFile string, notifier *notice.Printer) (apiServer, error) {
	web := &http.Server{ReadHeaderTimeout: time.Minute, IdleTimeout: 10 * time.Minute, ErrorLog: log.New(io.Discard, "", 0), Protocols: &http.Protocols{}}
	web.Protocols.SetHTTP1(true)
	web.Protocols.SetHTTP2(true)
	web.Protocols.SetUnencryptedHTTP2(true)
	if certFile+keyFile != "" {
		pair, err := tls.LoadX509KeyPair(certFile, keyFile)
		if err != nil {
			return apiServer{}, fmt.Errorf("--tls-cert and --tls-key name a certificate and its key, in PEM: %w", err)
		}
		web.TLSConfig = &tls.Config{Certificates: []tls.Certificate{pair}}
	} else if !listener.Addr().(*net.TCPAddr).IP.IsLoopback() {
		notifier.Always("warning: the API is open to the network with no TLS, so keys travel in the clear: add --tls-cert and --tls-key")
	}
	return apiServer{web}, nil
}

// serveUntilSignal returns at once. stopping ends at the first signal or when the listener fails, and draining at the next signal.
func (web apiServer) serveUntilSignal(listener net.Listener, what string, reload func(), notifier *notice.Printer) (stopping, draining context.Context) {
	scheme, serve := "http", web.Serve
	if web.TLSConfig != nil {
		scheme, serve = "https", func(l net.Listener) error { return web.ServeTLS(l, "", "") }
	}
	stopping, stop := context.WithCancelCause(context.Background())
	draining, skipDrain := context.WithCancel(context.Background())
	go func() { stop(serve(listener)) }()
	go untilStopped(catchSignals(), reload, func() {
		if stopping.Err() != nil {
			skipDrain()
		}
		stop(nil)
	})
	notifier.Always(fmt.Sprintf("%s listens at %s://%s", what, scheme, listener.Addr()))
	return stopping, draining
}

// failureOf returns nil if a signal ended stopping.
func failureOf(stopping context.Context) error {
	if err := context.Cause(stopping); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}
