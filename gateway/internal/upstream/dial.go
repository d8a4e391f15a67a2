package upstream

import (
	"bufio"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	"postern/dns/hostname"
	"postern/gateway/internal/netconn"
)

const (
	dialTimeout = 30 * time.Second
	// An address that is silent for nextAddressAfter gets a rival (RFC 8305).
	nextAddressAfter = 300 * time.Millisecond
	maxProxyReply    = 64 << 10
)

// A Conn is a connection that knows which address it was dialled to.
type Conn struct {
	*netconn.Conn
	Address string
}

// Connect tries the route's addresses in turn, and returns the first to answer.
func (n *Network) Connect(ctx context.Context, route *Route) (*Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	targets := []string{route.target}
	if len(route.addresses) > 0 {
		targets = targets[:0]
		for _, address := range route.addresses {
			targets = append(targets, address.String())
		}
	}
	type attempt struct {
		conn *Conn
		err  error
	}
	attempts, over := make(chan attempt), make(chan struct{})
	defer close(over)
	try := func(target string) {
		conn, err := n.connect(ctx, target, route.viaProxy)
		select {
		case attempts <- attempt{conn, err}:
		case <-over:
			if conn != nil {
				conn.Close()
			}
		}
	}
	var last error
	for started, failed := 0, 0; failed < len(targets); {
		var impatience <-chan time.Time
		if started < len(targets) {
			go try(targets[started])
			started++
			impatience = time.After(nextAddressAfter)
		}
		select {
		case result := <-attempts:
			if result.err == nil {
				return result.conn, nil
			}
			last = result.err
			failed++
		case <-impatience:
		}
	}
	return nil, fmt.Errorf("connecting to %s: %w", route.target, last)
}

func (n *Network) connect(ctx context.Context, target string, viaProxy bool) (*Conn, error) {
	if !viaProxy {
		conn, err := n.Dial(ctx, "tcp", target)
		if err != nil {
			return nil, Cause(err)
		}
		return &Conn{netconn.New(conn, nil), target}, nil
	}
	port := n.Proxy.Port()
	if port == "" {
		port = fmt.Sprint(hostname.DefaultPort(n.Proxy.Scheme))
	}
	conn, err := n.DialProxy(ctx, "tcp", net.JoinHostPort(n.Proxy.Hostname(), port))
	if err != nil {
		return nil, fmt.Errorf("the upstream proxy cannot be reached: %w", Cause(err))
	}
	keep := context.AfterFunc(ctx, func() { conn.Close() })
	ahead, err := n.askProxy(conn, target)
	if !keep() {
		err = fmt.Errorf("the upstream proxy did not answer: %w", ctx.Err())
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return &Conn{netconn.New(conn, ahead), target}, nil
}

// askProxy sends CONNECT, and returns what arrived behind the answer.
func (n *Network) askProxy(conn net.Conn, target string) ([]byte, error) {
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: target}, Host: target, Header: http.Header{"User-Agent": nil}}
	if user := n.Proxy.User; user != nil {
		password, _ := user.Password()
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	if err := request.Write(conn); err != nil {
		return nil, fmt.Errorf("writing to the upstream proxy: %w", Cause(err))
	}
	reader := bufio.NewReader(io.LimitReader(conn, maxProxyReply))
	response, err := http.ReadResponse(reader, request) //nolint:bodyclose // What follows the head is the tunnel.
	if err != nil {
		return nil, errors.New("the upstream proxy gave no HTTP answer: check --upstream-proxy")
	}
	if response.StatusCode/100 != 2 {
		return nil, fmt.Errorf("the upstream proxy answered %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	}
	return reader.Peek(reader.Buffered())
}

// Cause strips the addresses from a socket error, since a guest may read it.
func Cause(err error) error {
	if operation, ok := err.(*net.OpError); ok { //nolint:errorlint // A wrapped one has its context already.
		return operation.Err
	}
	return err
}
