package gateway_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
	"golang.org/x/net/http2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	pb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"postern/audit"
	"postern/gateway"
	"postern/policy"
	"postern/test/fixture"
	"postern/test/want"
)

func TestLongNamesAndAllowedAddressesGetValidLeaves(t *testing.T) {
	w, long := newWorld(t), strings.Repeat("a", 60)+"."+strings.Repeat("b-", 10)+"c.example"
	w.https(long, fixture.OK)
	w.https("11.1.2.3", fixture.OK)
	w.allow(long, "11.1.2.3")
	w.expect(w.get("https://"+long+"/"), 200)
	w.expect(w.get("https://11.1.2.3/"), 200)
}

// With a larger window, Debian 12's git and curl corrupt some large uploads.
func TestAnHTTP2UploadFitsInItsSocketsBuffer(t *testing.T) {
	w := newWorld(t).allow("api.example")
	config := w.trust("api.example")
	config.NextProtos = []string{"h2"}
	conn := tls.Client(w.connect("api.example:443"), config)
	defer conn.Close()
	fixture.Must(io.WriteString(conn, http2.ClientPreface))
	window, _ := fixture.Must(http2.NewFramer(conn, conn).ReadFrame()).(*http2.SettingsFrame).Value(http2.SettingInitialWindowSize)
	want.Equal(t, window, 64<<10)
}

// A fragmenter cuts the first TLS record into many.
type fragmenter struct {
	net.Conn
	done bool
}

func (f *fragmenter) Write(p []byte) (int, error) {
	if f.done {
		return f.Conn.Write(p)
	}
	f.done = true
	for body := p[5:]; len(body) > 0; body = body[min(len(body), 37):] {
		part := body[:min(len(body), 37)]
		if _, err := f.Conn.Write(append([]byte{p[0], p[1], p[2], 0, byte(len(part))}, part...)); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}

func TestLargeFragmentedClientHelloParses(t *testing.T) {
	w := newWorld(t)
	w.https("a.example", fixture.OK)
	w.https("tunnel.example", fixture.OK)
	w.config.Policy = load(t, policy.Sources{Allow: patterns("a.example"), AllowTCP: patterns("tunnel.example:443")})
	w.start()
	for host, config := range map[string]*tls.Config{"a.example": w.trust("a.example"), "tunnel.example": {RootCAs: w.ca.Pool(), ServerName: "tunnel.example"}} {
		for i := range 40 {
			config.NextProtos = append(config.NextProtos, fmt.Sprintf("%0200d", i))
		}
		config.NextProtos = append(config.NextProtos, "http/1.1")
		conn := tls.Client(&fragmenter{Conn: w.connect(host + ":443")}, config)
		fmt.Fprintf(conn, "GET / HTTP/1.0\r\nHost: %s\r\n\r\n", host)
		all, _ := io.ReadAll(conn)
		want.Has(t, string(all), "200 OK")
	}
}

// eachHop runs test with HTTP/1 and HTTP/2 on each side of the gateway.
func eachHop(t *testing.T, handler http.HandlerFunc, test func(*testing.T, *world, *fixture.Origin)) {
	for _, hops := range [][2]bool{{false, false}, {false, true}, {true, false}, {true, true}} {
		t.Run(fmt.Sprintf("guest h2 %v, origin h2 %v", hops[0], hops[1]), func(t *testing.T) {
			w := newWorld(t)
			serve := map[bool]func(string, http.HandlerFunc) *fixture.Origin{true: w.https, false: w.http1}[hops[1]]
			origin := serve("a.example", handler)
			w.bind("a.example", nil)
			w.allow("a.example").client = w.newClient(hops[0])
			test(t, w, origin)
			want.Equal(t, origin.Last().Proto == "HTTP/2.0", hops[1])
		})
	}
}

func TestEachEventArrivesBeforeTheNextIsSent(t *testing.T) {
	next := make(chan string)
	eachHop(t, drip(next), func(t *testing.T, w *world, _ *fixture.Origin) {
		events := w.open("https://a.example/")
		for i := range 3 {
			event := fmt.Sprintf("data: %d\n", i)
			next <- event
			want.Equal(t, fixture.Must(events.ReadString('\n')), event)
		}
	})
}

func TestAnAbortedResponseIsAnErrorNeverACleanEnd(t *testing.T) {
	eachHop(t, func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "half")
		_ = http.NewResponseController(w).Flush()
		panic(http.ErrAbortHandler)
	}, func(t *testing.T, w *world, _ *fixture.Origin) {
		want.Error(t, w.get("https://a.example/").err)
		want.Equal(t, w.records(audit.KindResult, 1)[0].Error != "", true)
	})
}

func TestFramingKeepsLengthsAndTheConnection(t *testing.T) {
	eachHop(t, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/empty":
			w.WriteHeader(http.StatusNoContent)
		case "/hints":
			w.Header().Set("Link", "</a.css>")
			w.WriteHeader(http.StatusEarlyHints)
			fixture.OK(w, r)
		case "/upload":
			fmt.Fprint(w, string(fixture.Must(io.ReadAll(r.Body))))
		default:
			w.Header().Set("Etag", `"v1"`)
			http.ServeContent(w, r, "", time.Time{}, strings.NewReader("0123456789"))
		}
	}, func(t *testing.T, w *world, _ *fixture.Origin) {
		w.client.Transport.(*http.Transport).ExpectContinueTimeout = time.Hour
		var interim []int
		fresh := 0
		ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{
			GotConn:        func(info httptrace.GotConnInfo) { fresh += map[bool]int{false: 1}[info.Reused] },
			Got1xxResponse: func(code int, _ textproto.MIMEHeader) error { interim = append(interim, code); return nil },
		})
		for _, c := range []struct {
			method, path, send, header, value string
			status                            int
			length, body                      string
		}{
			{"HEAD", "/", "", "X", "", 200, "10", ""},
			{"GET", "/empty", "", "X", "", 204, "", ""},
			{"GET", "/", "", "If-None-Match", `"v1"`, 304, "", ""},
			{"GET", "/", "", "Range", "bytes=2-4", 206, "3", "234"},
			{"PUT", "/upload", "sent", "Expect", "100-continue", 200, "4", "sent"},
			{"GET", "/hints", "", "X", "", 200, "3", "ok\n"},
		} {
			request := fixture.Must(http.NewRequestWithContext(ctx, c.method, "https://a.example"+c.path, strings.NewReader(c.send)))
			request.Header.Set(c.header, c.value)
			got := w.send(request)
			w.expect(got, c.status)
			want.Equal(t, []string{got.header.Get("Content-Length"), got.body}, []string{c.length, c.body})
		}
		want.Equal(t, interim[len(interim)-1], 103)
		want.Equal(t, interim[0], 100)
		want.Equal(t, fresh, 1)
	})
}

func TestTheGatewayAddsNothingAndKeepsEncodings(t *testing.T) {
	w := newWorld(t)
	origin := w.http("a.example", fixture.OK)
	const target = "/@scope%2fname/a%20b?x=%zz&b=1;a=2&c=%2F+"
	want.Has(t, w.allow("a.example").raw("a.example", "GET "+target+" HTTP/1.1\nHost: a.example\nX-Own: 1\n\n"), "200 OK")
	want.Equal(t, origin.Last().URI, target)
	want.Equal(t, origin.Last().Header, http.Header{"X-Own": {"1"}})
}

func TestEachRedirectHopIsJudgedAndCarriesNoCredential(t *testing.T) {
	w := newWorld(t)
	w.https("a.example", func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, "https:/"+r.URL.Path, http.StatusFound)
	})
	allowed, refused := w.https("b.example", fixture.OK), w.https("c.example", fixture.OK)
	w.bind("a.example", nil)
	w.allow("a.example", "b.example")
	w.expect(w.get("https://a.example/b.example"), 302)
	want.Equal(t, len(allowed.Seen()), 0)
	w.client.CheckRedirect = func(next *http.Request, via []*http.Request) error {
		next.Header = via[0].Header
		return nil
	}
	w.expect(w.get("https://a.example/b.example", "Authorization", "Bearer "+w.placeholder()), 200)
	want.Equal(t, allowed.Last().Header.Get("Authorization"), "Bearer "+w.placeholder())
	w.expect(w.get("https://a.example/c.example"), 403)
	want.Equal(t, len(refused.Seen()), 0)
}

func TestGRPCKeepsTrailersAndGetsItsCredential(t *testing.T) {
	w, checks := newWorld(t), health.NewServer()
	server := grpc.NewServer(grpc.UnaryInterceptor(func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
		_ = grpc.SetTrailer(ctx, metadata.Pairs("verdict", "seen"))
		return next(ctx, request)
	}))
	pb.RegisterHealthServer(server, checks)
	origin := w.https("rpc.example", server.ServeHTTP)
	w.bind("rpc.example", nil)
	w.allow("rpc.example")
	conn := fixture.Must(grpc.NewClient("passthrough:///rpc.example:443", grpc.WithTransportCredentials(credentials.NewTLS(w.trust(""))),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) { return w.dial(ctx, "", address) })))
	defer conn.Close()
	client, ctx := pb.NewHealthClient(conn), metadata.AppendToOutgoingContext(t.Context(), "authorization", "Bearer "+w.placeholder())

	var trailer metadata.MD
	_, err := client.Check(ctx, &pb.HealthCheckRequest{}, grpc.Trailer(&trailer))
	want.NoError(t, err)
	want.Equal(t, trailer["verdict"], []string{"seen"})
	want.Equal(t, origin.Last().Header.Get("Authorization"), "Bearer "+secret)
	_, err = client.Check(ctx, &pb.HealthCheckRequest{Service: "absent"})
	want.Equal(t, status.Code(err), codes.NotFound)

	stream := fixture.Must(client.Watch(ctx, &pb.HealthCheckRequest{}))
	want.Equal(t, fixture.Must(stream.Recv()).Status, pb.HealthCheckResponse_SERVING)
	checks.SetServingStatus("", pb.HealthCheckResponse_NOT_SERVING)
	want.Equal(t, fixture.Must(stream.Recv()).Status, pb.HealthCheckResponse_NOT_SERVING)
	want.Equal(t, len(w.records(audit.KindHTTP, 3)), 3)
}

func echoSocket(w http.ResponseWriter, r *http.Request) {
	socket := fixture.Must(websocket.Accept(w, r, nil))
	defer socket.CloseNow() //nolint:errcheck // The test has what it needs by then.
	for kind, message, err := websocket.MessageText, []byte("hello "+r.Header.Get("Authorization")), error(nil); err == nil; kind, message, err = socket.Read(r.Context()) {
		_ = socket.Write(r.Context(), kind, message)
	}
}

func TestWebSocketIsJudgedCarriesACredentialAndFlowsBothWays(t *testing.T) {
	w := newWorld(t)
	origin := w.https("a.example", echoSocket)
	w.bind("a.example", nil)
	w.start("package postern.http\nallow if input.path == `/open`")
	options := &websocket.DialOptions{HTTPClient: w.newClient(false), HTTPHeader: http.Header{"Authorization": {"Bearer " + w.placeholder()}}}
	_, _, err := websocket.Dial(t.Context(), "wss://a.example/closed", options) //nolint:bodyclose // The library does.
	want.Error(t, err, "403")
	socket, _, err := websocket.Dial(t.Context(), "wss://a.example/open", options) //nolint:bodyclose // The library does.
	want.NoError(t, err)
	defer socket.CloseNow() //nolint:errcheck // The test is over.
	_, greeting, _ := socket.Read(t.Context())
	want.Has(t, string(greeting), "hello Bearer ")
	want.Lacks(t, string(greeting), secret)
	want.NoError(t, socket.Write(t.Context(), websocket.MessageText, []byte("ping")))
	_, echo, _ := socket.Read(t.Context())
	want.Equal(t, string(echo), "ping")
	want.Equal(t, origin.Lines(), []string{"GET /open"})
	want.Equal(t, origin.Last().Header.Get("Authorization"), "Bearer "+secret)
}

func TestAFrameThatArrivesWithTheHandshakeIsKept(t *testing.T) {
	w := newWorld(t)
	w.http("a.example", echoSocket)
	conn := w.allow("a.example").connect("a.example:80")
	fmt.Fprint(conn, "GET / HTTP/1.1\r\nHost: a.example\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"+
		"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n\x81\x86\x00\x00\x00\x00early!")
	want.Has(t, fixture.Must(bufio.NewReader(conn).ReadString('!')), "101", "hello", "early!")
}

func TestTunnelLetsTheServerSpeakFirstAndPassesHalfClose(t *testing.T) {
	w := newWorld(t)
	w.place("db.example", 5432, fixture.NewTCP(t, func(conn *net.TCPConn) {
		fmt.Fprintln(conn, "banner")
		n, _ := io.Copy(io.Discard, conn)
		fmt.Fprint(conn, strings.Repeat("x", 1<<20), n)
	}))
	w.config.Policy = load(t, policy.Sources{AllowTCP: patterns("db.example:5432")})
	conn := w.start().connect("db.example:5432")
	reader := bufio.NewReader(conn)
	want.Equal(t, fixture.Must(reader.ReadString('\n')), "banner\n")
	fixture.Must(conn.Write(make([]byte, 1<<20)))
	want.NoError(t, conn.CloseWrite())
	want.Equal(t, strings.TrimLeft(string(fixture.Must(io.ReadAll(reader))), "x"), "1048576")
	want.Equal(t, w.records(audit.KindResult, 1)[0].BytesOut, 1<<20)
}

func TestTenThousandShortConnectionsLeakNothing(t *testing.T) {
	w := newWorld(t)
	origin := w.http("11.1.2.3", fixture.OK)
	w.allow("11.1.2.3")
	held := func() int { return runtime.NumGoroutine() + len(fixture.Must(os.ReadDir("/dev/fd"))) }
	before := held()
	for range 10_000 {
		conn := fixture.Must(w.dial(t.Context(), "", "11.1.2.3:80"))
		fmt.Fprint(conn, "GET / HTTP/1.0\r\n\r\n")
		_, _ = io.Copy(io.Discard, conn)
		conn.Close()
	}
	want.Equal(t, len(origin.Seen()), 10_000)
	fixture.Eventually(t, "goroutines and descriptors are given back", func() bool { return held() <= before+20 })
}

func TestExplicitProxyIsTheSameGateway(t *testing.T) {
	w := newWorld(t)
	secure, plain := w.https("a.example", fixture.OK), w.http("a.example", fixture.OK)
	w.bind("a.example", nil)
	listener := fixture.Must(net.Listen("tcp", "127.0.0.1:0"))
	w.config.Upstream.Services = []gateway.Service{fixture.Must(gateway.ParseService("self.example:80=" + listener.Addr().String()))}
	go w.allow("a.example", "self.example").ServeProxy(listener) //nolint:errcheck // A failure shows below.
	w.client.Transport = &http.Transport{Proxy: http.ProxyURL(parseURL("http://" + listener.Addr().String())), TLSClientConfig: w.trust("")}
	w.expect(w.get("https://a.example/", "Authorization", "Bearer "+w.placeholder()), 200)
	want.Equal(t, secure.Last().Header.Get("Authorization"), "Bearer "+secret)
	w.expect(w.get("http://a.example/plain"), 200)
	want.Equal(t, plain.Lines(), []string{"GET /plain"})
	w.expect(w.get("https://b.example/"), 403, "no rule allows it")
	w.expect(w.get("https://a.example/", "Host", "b.example"), 403, "disagree")
	w.expect(w.get("http://self.example/"), 403, "Postern's own listener")
}
