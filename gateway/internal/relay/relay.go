// Package relay carries what a [record.Permit] allows: an HTTP exchange, a
// WebSocket or a tunnel. It alone holds the connections to origins.
package relay

import (
	"context"
	"crypto/x509"
	"net/http"

	"postern/dns/hostname"
	"postern/gateway/internal/decide"
	"postern/gateway/internal/detect"
	"postern/gateway/internal/memory"
	"postern/gateway/internal/netconn"
	"postern/gateway/internal/record"
	"postern/gateway/internal/upstream"
)

// Config describes the relay of one sandbox.
type Config struct {
	Network  *upstream.Network
	Roots    *x509.CertPool
	Recorder *record.Recorder
	Detector *detect.Detector

	// Capture names the hosts whose bodies are kept, up to CaptureBytes.
	Capture      []hostname.Pattern
	CaptureBytes int64
	// MessageBytes bounds a WebSocket message that is judged.
	MessageBytes int64
	Budget       *memory.Budget
	// JudgeMessage decides about a message on the WebSocket of upgrade, and
	// records that. The caller closes the verdict's flow.
	JudgeMessage func(ctx context.Context, upgrade *decide.Verdict, payload []byte, unread error) (*record.Permit, *decide.Verdict)
	// RecoverPanic is deferred by each goroutine that handles a guest's bytes.
	RecoverPanic func()
}

// A Relay serves one sandbox.
type Relay struct {
	config Config
	pools  *upstream.Pools
}

// New returns a relay with no connection open.
func New(config Config) *Relay {
	return &Relay{config: config, pools: &upstream.Pools{Network: config.Network, Roots: config.Roots}}
}

// Close ends every connection to an origin.
func (r *Relay) Close() { r.pools.Close() }

// A Client is the guest's side of an exchange.
type Client struct {
	Writer http.ResponseWriter
	// Conn is the connection below TLS.
	Conn *netconn.Conn
}
