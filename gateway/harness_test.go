package gateway_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/miekg/dns"

	"postern/audit"
	"postern/dns/hostname"
	"postern/gateway"
	"postern/gateway/credential"
	"postern/policy"
	"postern/test/fixture"
	"postern/test/want"
)

const (
	allowAll = "package postern.http\nallow := true\n"
	secret   = "real-s3cr3t-0123456789"
)

// A world is one gateway between a guest and an outside, all in this process.
// Its dialer sends no packet to the address that it is given: it notes it, and
// connects to whichever origin on loopback plays that address.
type world struct {
	*gateway.Gateway
	t        testing.TB
	config   gateway.Config
	specs    map[string]credential.Spec
	ca       *fixture.CA
	resolver *fixture.Resolver
	log      *memoryLog
	dns      string
	tap      *tapListener
	client   *http.Client

	mu      sync.Mutex
	plays   map[string]netip.AddrPort
	dialled []string
	notices []string
}

func newWorld(t testing.TB) *world {
	w := &world{t: t, ca: fixture.NewCA(), resolver: fixture.NewResolver(t), log: &memoryLog{}, plays: map[string]netip.AddrPort{}}
	w.config = gateway.Config{
		Sandbox: policy.Sandbox{ID: "test"}, Log: w.log,
		Upstream: gateway.Upstream{Resolver: w.resolver.Addr, Roots: w.ca.Pool(), Dial: w.dialOut},
		Notice: func(line string) {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.notices = append(w.notices, line)
		},
	}
	return w
}

func (w *world) dialOut(ctx context.Context, _, address string) (net.Conn, error) {
	w.mu.Lock()
	w.dialled = append(w.dialled, address)
	player, ok := w.plays[address]
	w.mu.Unlock()
	if !ok {
		return nil, errors.New("connection refused")
	}
	return new(net.Dialer).DialContext(ctx, "tcp", player.String())
}

func (w *world) dials() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.dialled)
}

// place gives host a public address, at whose port the server at addr answers.
func (w *world) place(host string, port uint16, addr netip.AddrPort) {
	w.mu.Lock()
	defer w.mu.Unlock()
	public := host
	if _, err := netip.ParseAddr(host); err != nil {
		public = fmt.Sprint("11.0.0.", len(host))
		for _, c := range host {
			public = fmt.Sprintf("11.0.%d.%d", len(host), (int(netip.MustParseAddr(public).As4()[3])*31+int(c))%251)
		}
		w.resolver.Set(host, public)
	}
	w.plays[hostname.Join(public, port)] = addr
}

func (w *world) https(host string, handler http.HandlerFunc) *fixture.Origin {
	origin := fixture.NewOrigin(w.t, w.ca.TLS(host), handler)
	w.place(host, 443, origin.Addr)
	return origin
}

// http1 is https without HTTP/2.
func (w *world) http1(host string, handler http.HandlerFunc) *fixture.Origin {
	config := w.ca.TLS(host)
	config.NextProtos = []string{"http/1.1"}
	origin := fixture.NewOrigin(w.t, config, handler)
	w.place(host, 443, origin.Addr)
	return origin
}

func (w *world) http(host string, handler http.HandlerFunc) *fixture.Origin {
	origin := fixture.NewOrigin(w.t, nil, handler)
	w.place(host, 80, origin.Addr)
	return origin
}

func patterns(texts ...string) (all []hostname.Pattern) {
	for _, text := range texts {
		all = append(all, fixture.Must(hostname.ParsePattern(text)))
	}
	return all
}

// bind adds the credential "token", whose placeholder w.placeholder returns.
func (w *world) bind(host string, change func(*credential.Spec)) {
	spec := credential.Spec{Hosts: patterns(host), From: "file:" + fixture.File(w.t, "token", secret+"\n"), Env: "TOKEN"}
	if change != nil {
		change(&spec)
	}
	w.specs = map[string]credential.Spec{"token": spec}
}

func (w *world) placeholder() string {
	_, value, _ := strings.Cut(w.config.Credentials.GuestEnv()[0], "=")
	return value
}

func load(t testing.TB, sources policy.Sources, modules ...string) *policy.Policy {
	t.Helper()
	for i, module := range modules {
		sources.Paths = append(sources.Paths, fixture.File(t, fmt.Sprintf("m%d.rego", i), module))
	}
	p, err := policy.Load(context.Background(), sources)
	want.NoError(t, err)
	return p
}

func (w *world) allow(hosts ...string) *world {
	w.config.Policy = load(w.t, policy.Sources{Allow: patterns(hosts...)})
	return w.start()
}

// start opens the gateway, under modules unless a policy is set.
func (w *world) start(modules ...string) *world {
	w.t.Helper()
	if w.config.Policy == nil {
		w.config.Policy = load(w.t, policy.Sources{Registries: w.config.Registries.Origins()}, modules...)
	}
	var err error
	w.config.Credentials, err = credential.Open(context.Background(), w.specs, credential.Options{Client: fixture.Must(w.config.Upstream.Client())})
	want.NoError(w.t, err)
	w.Gateway, err = gateway.New(w.config)
	want.NoError(w.t, err)
	loopback := net.IPv4(127, 0, 0, 1)
	udp := fixture.Must(net.ListenUDP("udp4", &net.UDPAddr{IP: loopback}))
	w.dns, w.tap = udp.LocalAddr().String(), &tapListener{TCPListener: fixture.Must(net.ListenTCP("tcp", &net.TCPAddr{IP: loopback}))}
	go w.ServeDNS(udp) //nolint:errcheck // A failure shows in the test.
	go w.Serve(w.tap)  //nolint:errcheck // A failure shows in the test.
	w.client = w.newClient(true)
	w.t.Cleanup(func() { w.Close() })
	return w
}

// A tapListener makes each connection look as if it went to the address in its first six bytes.
type tapListener struct{ *net.TCPListener }

type tappedConn struct {
	*net.TCPConn
	destination net.Addr
}

func (c tappedConn) LocalAddr() net.Addr { return c.destination }

func (l *tapListener) Accept() (net.Conn, error) {
	conn, err := l.AcceptTCP()
	if err != nil {
		return nil, err
	}
	var head [6]byte
	var destination netip.AddrPort
	_, _ = io.ReadFull(conn, head[:])
	_ = destination.UnmarshalBinary(head[:])
	return tappedConn{conn, net.TCPAddrFromAddrPort(destination)}, nil
}

func (w *world) ask(name string, kind uint16) *dns.Msg {
	return fixture.Must(dns.Exchange(new(dns.Msg).SetQuestion(dns.Fqdn(name), kind).SetEdns0(1232, false), w.dns))
}

// dial connects as a guest does: it asks the gateway's resolver, and goes to that address.
func (w *world) dial(ctx context.Context, _, address string) (net.Conn, error) {
	destination, err := netip.ParseAddrPort(address)
	if err != nil {
		host, port, _ := net.SplitHostPort(address)
		answer := w.ask(host, dns.TypeA).Answer
		if len(answer) == 0 {
			return nil, errors.New("no such host")
		}
		destination = netip.MustParseAddrPort(answer[0].(*dns.A).A.String() + ":" + port)
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", w.tap.Addr().String())
	if err == nil {
		_, err = conn.Write(fixture.Must(destination.MarshalBinary()))
	}
	return conn, err
}

func (w *world) connect(address string) *net.TCPConn {
	conn := fixture.Must(w.dial(context.Background(), "", address))
	w.t.Cleanup(func() { conn.Close() })
	return conn.(*net.TCPConn)
}

func (w *world) trust(serverName string) *tls.Config {
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(w.CA())
	return &tls.Config{RootCAs: pool, ServerName: serverName}
}

func (w *world) newClient(http2 bool) *http.Client {
	transport := &http.Transport{DialContext: w.dial, TLSClientConfig: w.trust(""), ForceAttemptHTTP2: http2, DisableCompression: true, MaxIdleConnsPerHost: 64}
	w.t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
}

type answer struct {
	status int
	header http.Header
	body   string
	err    error
}

// do takes headers as names and values in turn.
func (w *world) do(method, url, body string, headers ...string) answer {
	request := fixture.Must(http.NewRequest(method, url, strings.NewReader(body)))
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Add(pair[0], pair[1])
		if pair[0] == "Host" {
			request.Host = pair[1]
		}
	}
	return w.send(request)
}

func (w *world) send(request *http.Request) answer {
	response, err := w.client.Do(request)
	if err != nil {
		return answer{err: err}
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return answer{response.StatusCode, response.Header, string(body), err}
}

func (w *world) get(url string, headers ...string) answer { return w.do("GET", url, "", headers...) }

func (w *world) post(url, json string, headers ...string) answer {
	return w.do("POST", url, json, append(headers, "Content-Type", "application/json")...)
}

// open returns a response's body as it streams.
func (w *world) open(url string) *bufio.Reader {
	response := fixture.Must(w.client.Get(url)) //nolint:bodyclose // The clean-up does.
	w.t.Cleanup(func() { response.Body.Close() })
	return bufio.NewReader(response.Body)
}

// raw sends text to port 80 as it is, and returns all that comes back.
func (w *world) raw(host, text string) string {
	conn := w.connect(host + ":80")
	_, _ = io.WriteString(conn, strings.ReplaceAll(text, "\n", "\r\n"))
	_ = conn.CloseWrite()
	all, _ := io.ReadAll(conn)
	return string(all)
}

func (w *world) expect(a answer, status int, parts ...string) {
	w.t.Helper()
	if a.err != nil || a.status != status {
		w.t.Errorf("got status %d, error %v; want %d\n%.500s", a.status, a.err, status, a.body)
	}
	want.Has(w.t, a.body, parts...)
}

// records waits for at least n of a kind, since results are written after the response.
func (w *world) records(kind audit.Kind, n int) (found []audit.Record) {
	w.t.Helper()
	fixture.Eventually(w.t, fmt.Sprint(n, " records of kind ", kind), func() bool {
		w.log.mu.Lock()
		defer w.log.mu.Unlock()
		found = slices.DeleteFunc(slices.Clone(w.log.records), func(r audit.Record) bool { return r.Kind != kind })
		return len(found) >= n
	})
	return found
}

func (w *world) alerts() (detectors []string) {
	for _, alert := range w.records(audit.KindAlert, 0) {
		detectors = append(detectors, alert.Alert)
	}
	return detectors
}

type memoryLog struct {
	mu      sync.Mutex
	records []audit.Record
	bodies  []string
	broken  bool
}

func (l *memoryLog) Write(r *audit.Record) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.broken {
		return errors.New("no space left on device")
	}
	if r.ID == "" && (r.Kind.IsDecision() || r.Kind == audit.KindGrant) {
		r.ID = fmt.Sprint("id", len(l.records))
	}
	l.records = append(l.records, *r)
	return nil
}

func (l *memoryLog) StorePolicy(string, []byte) error { return nil }

func (l *memoryLog) StoreBody(content []byte, truncated bool) (*audit.Body, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.bodies = append(l.bodies, string(content))
	return &audit.Body{Size: int64(len(content)), Truncated: truncated}, nil
}

// Size counts each record as a kilobyte.
func (l *memoryLog) Size() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return int64(len(l.records)) << 10
}

// drip sends a line for each value from next, and stays open until the client leaves.
func drip(next <-chan string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for {
			_ = http.NewResponseController(w).Flush()
			select {
			case <-r.Context().Done():
				return
			case line := <-next:
				fmt.Fprint(w, line)
			}
		}
	}
}
