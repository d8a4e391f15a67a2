//go:build linux

package main

import (
	"crypto/tls"
	"hash/maphash"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"postern/test/fixture"
	"postern/test/rig"
)

const (
	host      = "origin.example"
	smallSize = 1024
	// The quiet sandbox has an origin of its own, so that all it shares with the flood is the server and the host.
	calmHost, calmAddress = "calm.example", "127.0.0.1:8443"
)

// An origin remembers each path that reaches it.
type origin struct {
	seed maphash.Seed

	mu       sync.Mutex // guards what follows
	seen     map[uint64]int32
	byAction map[string]int
}

func startOrigin(r *rig.Rig) (*origin, net.Addr) {
	o, config := &origin{seed: maphash.MakeSeed(), seen: map[uint64]int32{}, byAction: map[string]int{}}, r.CA.TLS(host)
	config.NextProtos = []string{"http/1.1"}
	listener := fixture.Must(net.Listen("tcp", "127.0.0.1:0"))
	go (&http.Server{Handler: o, ErrorLog: log.New(io.Discard, "", 0)}).Serve(tls.NewListener(listener, config)) //nolint:errcheck // It ends with the program.
	return o, listener.Addr()
}

var content = make([]byte, 1<<20)

func (o *origin) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	action, _, _ := strings.Cut(r.URL.Path[1:], "/")
	o.mu.Lock()
	o.seen[maphash.String(o.seed, r.URL.Path)]++
	o.byAction[action]++
	o.mu.Unlock()
	_, _ = io.Copy(io.Discard, r.Body)
	switch action {
	case "large":
		w.Header().Set("Content-Length", "1048576")
		_, _ = w.Write(content)
	case "stall":
		<-r.Context().Done()
	case "stream", "reset":
		for range 3 {
			_, _ = w.Write(content[:smallSize])
			_ = http.NewResponseController(w).Flush()
			time.Sleep(10 * time.Millisecond)
		}
		if action == "reset" {
			conn, _, _ := http.NewResponseController(w).Hijack()
			tcp := conn.(*tls.Conn).NetConn().(*net.TCPConn)
			_ = tcp.SetLinger(0)
			tcp.Close()
		}
	default:
		_, _ = w.Write(content[:smallSize])
	}
}

// markRecorded takes one request for path off the list, if it is there.
func (o *origin) markRecorded(path string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	key := maphash.String(o.seed, path)
	o.seen[key]--
	if o.seen[key] <= 0 {
		delete(o.seen, key)
	}
}

func serveCalmly() {
	log.Fatal(http.ListenAndServeTLS(calmAddress, "calm.pem", "calm.pem", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(content[:smallSize]) })))
}
