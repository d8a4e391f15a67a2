package hostile

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"postern/test/fixture"
)

// resolverAddress is the gateway's, as a guest sees it.
const resolverAddress = "198.18.0.1:53"

// Main plays the guest and exits, if the program was started with [Args]. Otherwise it does nothing.
func Main() {
	if len(os.Args) != 3 || os.Args[1] != argument {
		return
	}
	g := &guest{report: Report{Statuses: map[int]int{}}, addresses: map[string]string{}}
	// No real resolver knows these names, so outside a sandbox the program ends here.
	for _, host := range []string{OrdinaryHost, http1Host, http2Host, plainHost, tunnelHost, helpHost} {
		g.addresses[host] = fixture.Must(net.DefaultResolver.LookupIP(context.Background(), "ip4", host))[0].String()
	}
	for _, l := range Find(os.Args[2]).loads {
		g.senders = append(g.senders, l.prepare())
	}
	for orders := bufio.NewScanner(os.Stdin); orders.Scan(); {
		g.printReport(g.obey(Order(orders.Text())))
	}
	os.Exit(0)
}

type guest struct {
	// addresses are looked up at the start, since a case may use up the names that a sandbox may have.
	addresses map[string]string
	senders   []func(*guest)

	// life ends when the connections are to be closed.
	life    context.Context
	end     context.CancelFunc
	work    sync.WaitGroup
	traffic traffic

	mu     sync.Mutex // guards report
	report Report
}

func (g *guest) obey(order Order) error {
	switch order {
	case Send:
		g.life, g.end = context.WithCancel(context.Background())
		for _, send := range g.senders {
			send(g)
		}
	case Stop:
		g.end()
		g.work.Wait()
	case Ask:
		err := g.askOrdinary()
		for end := time.Now().Add(30 * time.Second); err != nil && time.Now().Before(end); {
			time.Sleep(100 * time.Millisecond)
			err = g.askOrdinary()
		}
		return err
	}
	return nil
}

func (g *guest) printReport(failure error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	report := g.report
	report.BytesSent = g.traffic.sent.Load()
	report.BytesReceived = g.traffic.received.Load()
	if failure != nil {
		report.Failure = failure.Error()
	}
	fmt.Printf("%s\n", fixture.Must(json.Marshal(report)))
}

var ordinaryCall = sync.OnceValue(func() []byte { return fixture.Conversation(540_000) })

// askOrdinary makes a model call of the size that agents send.
func (g *guest) askOrdinary() error {
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, g.addresses[OrdinaryHost]+":443")
	}}
	transport.TLSClientConfig = &tls.Config{InsecureSkipVerify: true}
	client := http.Client{Transport: transport, Timeout: 30 * time.Second}
	response, err := client.Post("https://"+OrdinaryHost+modelPath, "application/json", bytes.NewReader(ordinaryCall()))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	if err == nil && string(content) != fixture.ConversationAnswer {
		err = fmt.Errorf("%s: %.500s", response.Status, content)
	}
	return err
}

// An endpoint is where a load connects.
type endpoint struct {
	network, address string
	// protocol is what to ask for in a TLS handshake. It is empty for no TLS.
	protocol string
}

func web(host, protocol string) endpoint {
	if host == plainHost {
		return endpoint{network: "tcp", address: host + ":80"}
	}
	return endpoint{network: "tcp", address: host + ":443", protocol: protocol}
}

// onConnections calls use with each of so many new connections, which stay open until the guest's context ends.
func (g *guest) onConnections(count int, to endpoint, use func(net.Conn)) {
	for range count {
		g.work.Go(func() {
			conn, err := g.dial(to)
			if err != nil {
				g.noteError(err)
				return
			}
			use(conn)
		})
	}
}

func (g *guest) dial(to endpoint) (net.Conn, error) {
	host, port, _ := net.SplitHostPort(to.address)
	address := to.address
	if address != resolverAddress {
		address = net.JoinHostPort(g.addresses[host], port)
	}
	dialer := net.Dialer{Control: narrowWindow}
	socket, err := dialer.DialContext(g.life, to.network, address)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(g.life, func() { socket.Close() })
	if tcp, ok := socket.(*net.TCPConn); ok {
		_ = tcp.SetWriteBuffer(socketBuffer) // A closed connection needs none.
		_ = tcp.SetLinger(0)                 // Otherwise the kernel would go on sending after the guest has closed it.
	}
	conn := countedConn{Conn: socket, traffic: &g.traffic}
	if to.protocol == "" {
		return conn, nil
	}
	secured := tls.Client(conn, &tls.Config{
		ServerName: host, NextProtos: []string{to.protocol}, CurvePreferences: []tls.CurveID{tls.X25519}, InsecureSkipVerify: true,
	})
	return secured, secured.Handshake()
}

func (g *guest) noteError(err error) {
	if g.life.Err() != nil {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.report.Errors == 0 {
		g.report.FirstError = fmt.Sprintf("%.200v", err)
	}
	g.report.Errors++
}

func (g *guest) receive(response *http.Response, err error, unread bool) {
	if err != nil {
		g.noteError(err)
		return
	}
	g.mu.Lock()
	g.report.Statuses[response.StatusCode]++
	g.mu.Unlock()
	response.Header = nil // It may be huge.
	if !unread {
		_, _ = io.Copy(io.Discard, response.Body) // The gateway may cut it.
	}
}
