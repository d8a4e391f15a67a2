package gateway_test

import (
	"encoding/json"
	"net/netip"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"postern/audit"
	"postern/gateway"
	"postern/test/fixture"
	"postern/test/want"
)

// lookUp returns the one address of a name, or else the reply's code.
func (w *world) lookUp(name string, kind uint16) string {
	reply := w.ask(name, kind)
	if len(reply.Answer) == 0 {
		return dns.RcodeToString[reply.Rcode]
	}
	return dns.Field(reply.Answer[0], 1)
}

func TestSpecialUseNamesGetTheirStandardAnswers(t *testing.T) {
	w := newWorld(t)
	origin := fixture.NewOrigin(t, nil, fixture.OK)
	for _, host := range []string{"db.localhost", "db.invalid"} {
		w.config.Upstream.Services = append(w.config.Upstream.Services, gateway.Service{Host: host, Port: 80, Address: origin.Addr})
	}
	w.plays[origin.Addr.String()] = origin.Addr
	w.start(allowAll, "package postern.dns\nforward := true")
	for _, name := range []string{"x.invalid", "invalid", "A.B.Invalid", "x.onion", "x.alt"} {
		want.Equal(t, []string{w.lookUp(name, dns.TypeA), w.lookUp(name, dns.TypeAAAA), w.lookUp(name, dns.TypeTXT)}, []string{"NXDOMAIN", "NXDOMAIN", "NXDOMAIN"})
	}
	for _, name := range []string{"app.localhost", "localhost", "a.b.LOCALHOST"} {
		want.Equal(t, []string{w.lookUp(name, dns.TypeA), w.lookUp(name, dns.TypeAAAA), w.lookUp(name, dns.TypeTXT)}, []string{"127.0.0.1", "::1", "NOERROR"})
	}
	want.Equal(t, w.resolver.Asked(), nil)
	want.Equal(t, len(w.State().Names), 0)
	want.Equal(t, w.records(audit.KindDNS, 1)[0].Decision, audit.Allow)

	for _, name := range []string{"invalid.example", "notlocalhost", "localhost.example", "a.test", "a.local", "metadata.google.internal", "a.home.arpa"} {
		want.Has(t, w.lookUp(name, dns.TypeA), "198.18.1.")
	}
	w.expect(w.get("http://db.localhost/"), 200)
	w.expect(w.get("http://db.invalid/"), 200)
	want.Equal(t, w.lookUp("db.localhost", dns.TypeAAAA), "NOERROR")
	w.expect(w.get("http://db.localhost:81/"), 403, "an internal name")
}

func TestAChosenAddressRangeLivesInTheState(t *testing.T) {
	first := newWorld(t)
	first.config.State = fixture.Must(gateway.NewState("test"))
	first.config.State.AddressRange = netip.MustParsePrefix("11.0.0.0/16")
	first.start(allowAll)
	want.Equal(t, first.lookUp("a.example", dns.TypeA), "11.0.1.0")
	stored := string(fixture.Must(json.Marshal(first.State())))

	w := newWorld(t)
	want.NoError(t, json.Unmarshal([]byte(stored), &w.config.State))
	w.http("a.example", fixture.OK) // Its real address is in the range too.
	w.resolver.Set("inside.example", "10.0.0.1")
	w.start(allowAll)
	w.expect(w.get("http://11.0.1.0/", "Host", "a.example"), 200)
	want.Equal(t, w.lookUp("b.example", dns.TypeA), "11.0.1.1")
	w.expect(w.get("http://11.0.7.7/"), 403, "a made-up address")
	w.expect(w.get("http://198.18.1.0/"), 403, "an internal address")
	w.expect(w.get("http://inside.example/"), 403, "an internal address")
	want.Equal(t, len(w.dials()), 1)

	released := newWorld(t)
	want.NoError(t, json.Unmarshal([]byte(strings.Replace(stored, `"address_range":"11.0.0.0/16",`, "", 1)), &released.config.State))
	want.Equal(t, released.start(allowAll).lookUp("a.example", dns.TypeA), "198.18.1.0")

	w.config.State.AddressRange = netip.MustParsePrefix("169.254.0.0/16")
	_, err := gateway.New(w.config)
	want.Error(t, err, "internal or reserved")
}

func TestAnAddressRangeIsPublicAndLargeEnough(t *testing.T) {
	upstream := gateway.Upstream{
		InternalRanges: []netip.Prefix{netip.MustParsePrefix("12.0.5.0/24")},
		Services:       []gateway.Service{{Host: "13.0.0.9", Port: 80}},
	}
	check := func(text string) error {
		return gateway.CheckAddressRange(netip.MustParsePrefix(text), upstream, gateway.Limits{})
	}
	for _, good := range []string{"11.0.0.0/8", "11.0.0.0/18", "198.18.0.0/15"} {
		want.NoError(t, check(good))
	}
	for _, internal := range []string{"0.0.0.0/0", "10.0.0.0/16", "8.0.0.0/6", "127.0.0.0/8", "168.63.0.0/16", "100.64.0.0/10", "240.0.0.0/8", "12.0.0.0/16"} {
		want.Error(t, check(internal), "internal or reserved")
	}
	want.Error(t, check("13.0.0.0/16"), "holds the service")
	want.Error(t, check("11.0.0.0/19"), "room for 7935 names")
	want.Error(t, check("11.0.0.0/32"), "room for 0 names")
	want.Error(t, check("11.0.0.1/16"), "first address")
	want.Error(t, check("2600::/16"), "IPv4")
}
