package gateway_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"postern/audit"
	"postern/gateway"
	"postern/policy"
	"postern/test/fixture"
	"postern/test/want"
)

func parseURL(text string) *url.URL { return fixture.Must(url.Parse(text)) }

func TestAddressesAreTriedInTurnIPv6Too(t *testing.T) {
	w := newWorld(t)
	w.place("2600::1", 443, fixture.NewOrigin(t, w.ca.TLS("a.example"), fixture.OK).Addr)
	w.resolver.Set("a.example", "11.0.0.1", "11.0.0.2", "2600::1")
	w.expect(w.allow("a.example").get("https://a.example/"), 200)
	want.Equal(t, w.records(audit.KindResult, 1)[0].Address, "[2600::1]:443")
}

func TestAnOriginsFailureIsA502ThatNamesTheCause(t *testing.T) {
	w := newWorld(t)
	w.place("forged.example", 443, fixture.NewOrigin(t, fixture.NewCA().TLS("forged.example"), fixture.OK).Addr)
	w.resolver.Set("dead.example", "11.0.0.1")
	w.start(allowAll)
	w.expect(w.get("https://forged.example/"), 502, "certificate is not trusted", "--upstream-ca")
	w.expect(w.get("https://dead.example/"), 502, "connection refused")
	w.expect(w.get("https://absent.example/"), 502, "no such host")
}

func TestACorporateProxyGetsTheCheckedAddressOrTheName(t *testing.T) {
	for resolves, target := range map[bool]string{false: "11.0.0.9:443", true: "a.example:443"} {
		w, asked := newWorld(t), make(chan *http.Request, 2)
		origin := fixture.NewOrigin(t, w.ca.TLS("a.example"), fixture.OK)
		w.plays["10.0.0.1:3128"] = fixture.NewTCP(t, func(conn *net.TCPConn) {
			asked <- fixture.Must(http.ReadRequest(bufio.NewReader(conn)))
			onward := fixture.Must(net.Dial("tcp", origin.Addr.String()))
			defer onward.Close()
			fmt.Fprint(conn, "HTTP/1.1 200 OK\r\n\r\n")
			go io.Copy(conn, onward) //nolint:errcheck // It ends with the connection.
			_, _ = io.Copy(onward, conn)
		})
		w.resolver.Set("a.example", "11.0.0.9")
		w.resolver.Set("inside.example", "10.0.0.2")
		w.config.Upstream.Proxy, w.config.Upstream.ProxyResolves = parseURL("http://me:pw@10.0.0.1:3128"), resolves
		w.expect(w.start(allowAll).get("https://a.example/"), 200)
		request := <-asked
		want.Equal(t, []string{request.Host, request.Header.Get("Proxy-Authorization")}, []string{target, "Basic bWU6cHc="})
		if !resolves {
			w.expect(w.get("https://inside.example/"), 403, "internal address")
		}
	}
}

func TestInternalAddressesAreRefusedWhateverPolicySays(t *testing.T) {
	internal := strings.Fields(`0.0.0.0 10.0.0.0 10.255.255.255 100.64.0.0 100.127.255.255 127.0.0.1 169.254.0.1 169.254.169.254 172.16.0.0
		172.31.255.255 192.168.0.0 198.18.0.1 224.0.0.1 255.255.255.255 168.63.129.16 :: ::1 fc00::1 fe80::1 ff02::1 ::ffff:10.0.0.1 64:ff9b::a00:1
		2002:a00:1:: 2001:0:1:1:1:1:f5ff:fffe 2600::5efe:a00:1 12.0.0.255`)
	public := strings.Fields("9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 192.169.0.0 2600::1 64:ff9b::b00:1 12.0.1.0")
	w := newWorld(t)
	w.config.Upstream.InternalRanges, w.config.Upstream.InternalHosts = []netip.Prefix{netip.MustParsePrefix("12.0.0.0/24")}, patterns("*.corp.example")
	w.config.Observe = true
	w.start(allowAll)
	for i, address := range internal {
		w.resolver.Set(fmt.Sprintf("in%d.example", i), "11.0.0.1", address)
		w.expect(w.get(fmt.Sprintf("http://in%d.example/", i)), 403)
	}
	w.expect(w.get("http://wiki.corp.example/"), 403, "internal name")
	w.expect(w.get("http://169.254.169.254/"), 403, "metadata")
	want.Equal(t, w.dials(), nil)
	want.Lacks(t, strings.Join(w.resolver.Asked(), " "), "corp")
	for i, address := range public {
		w.resolver.Set(fmt.Sprintf("out%d.example", i), address)
		w.expect(w.get(fmt.Sprintf("http://out%d.example/", i)), 502)
		want.Equal(t, w.dials()[i], net.JoinHostPort(address, "80"))
	}
}

func TestANameThatTurnsInternalLaterIsRefused(t *testing.T) {
	w := newWorld(t)
	w.http("a.example", func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Connection", "close") })
	w.expect(w.allow("a.example").get("http://a.example/"), 200)
	w.resolver.Set("a.example", "10.0.0.1")
	fixture.Eventually(t, "a refusal", func() bool { return w.get("http://a.example/").status == 403 })
	want.Lacks(t, strings.Join(w.dials(), " "), "10.0.0.1")
}

func TestAServiceOpensOneNameAndPortButNeverMetadata(t *testing.T) {
	w := newWorld(t)
	w.plays["10.0.0.1:80"] = fixture.NewOrigin(t, nil, fixture.OK).Addr
	for name, address := range map[string]string{"db.example": "10.0.0.1", "alias.example": "10.0.0.1", "unallowed.example": "10.0.0.1", "meta.example": "169.254.169.254"} {
		w.resolver.Set(name, address)
	}
	w.config.Upstream.Services = []gateway.Service{{Host: "db.example", Port: 80}, {Host: "meta.example", Port: 80}, {Host: "unallowed.example", Port: 80}}
	w.allow("db.example", "alias.example", "meta.example")
	w.expect(w.get("http://db.example/"), 200)
	for _, url := range []string{"https://db.example/", "http://alias.example/", "http://meta.example/", "http://unallowed.example/"} {
		w.expect(w.get(url), 403)
	}
	want.Equal(t, w.dials(), []string{"10.0.0.1:80"})
	w.config.Upstream.Services = []gateway.Service{fixture.Must(gateway.ParseService("m.example:80=169.254.169.254:80"))}
	_, err := gateway.New(w.config)
	want.Error(t, err, "nothing can open")
}

func TestAnAddressNeedsItsOwnRule(t *testing.T) {
	w := newWorld(t)
	origin := w.http("11.1.2.3", fixture.OK)
	w.resolver.Set("a.example", "11.1.2.3")
	w.allow("a.example")
	w.expect(w.get("http://11.1.2.3/"), 403)
	w.expect(w.get("http://11.1.2.3/", "Host", "a.example"), 403)
	w.expect(w.get("http://a.example/by-name"), 200)
	want.Equal(t, origin.Lines(), []string{"GET /by-name"})
}

func TestDNSIsAnsweredLocally(t *testing.T) {
	w := newWorld(t)
	w.http("a.example", fixture.OK)
	w.config.Policy = load(t, policy.Sources{Allow: patterns("a.example")},
		"package postern.dns\ndeny contains `not that` if input.host == `no.example`\nforward if input.host == `txt.example`")
	w.start()
	for _, kind := range []uint16{dns.TypeAAAA, dns.TypeHTTPS, dns.TypeSVCB, dns.TypeTXT, dns.TypeMX} {
		reply := w.ask("leak.example", kind)
		want.Equal(t, []int{reply.Rcode, len(reply.Answer)}, []int{dns.RcodeSuccess, 0})
	}
	refusal := w.ask("No.Example", dns.TypeA)
	want.Has(t, refusal.String(), "NXDOMAIN", "not that")
	overTCP, _, err := (&dns.Client{}).ExchangeWithConn(new(dns.Msg).SetQuestion("LEAK.example.", dns.TypeA), &dns.Conn{Conn: w.connect("11.8.8.8:53")})
	want.NoError(t, err)
	want.Equal(t, overTCP.Answer[0].(*dns.A).A, w.ask("leak.example", dns.TypeA).Answer[0].(*dns.A).A)
	w.expect(w.get("http://leak.example/"), 403)
	want.Equal(t, w.resolver.Asked(), nil)

	w.expect(w.get("http://a.example/"), 200)
	want.Has(t, w.ask("txt.example", dns.TypeTXT).String(), "from outside")
	want.Equal(t, w.resolver.Asked(), []string{"a.example", "txt.example"})
}
