//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"postern/audit"
	"postern/test/fixture"
	"postern/test/want"
)

func TestPromiseNoRoute(t *testing.T) {
	w := guestWorld(t)
	origin := w.http("a.example", fixture.OK)
	sh := w.shell("--allow a.example")
	want.Equal(t, sh.do("id -u; ls /sys/class/net | xargs; code a.example"), "0\neth0 lo\n200")
	// The host's own port, by the gateway's address, is refused by the gateway.
	want.Equal(t, sh.do(fmt.Sprintf("code 198.18.0.1:%d", origin.Addr.Port())), "403")
	want.Equal(t, len(origin.Seen()), 1)

	keeper := ""
	for _, line := range leftovers(w.sandboxID()) {
		if strings.Contains(line, "postern-guest keep") {
			keeper = filepath.Dir(strings.Fields(line)[0])
		}
	}
	// Some kernel modules add one of these, down, to every namespace.
	idleTunnels := strings.Fields("sit0 tunl0 ip6tnl0 gre0 gretap0 erspan0 ip_vti0 ip6_vti0 ip6gre0")
	var links []string
	for line := range strings.Lines(string(fixture.Must(os.ReadFile(keeper + "/net/dev")))) {
		if name, _, ok := strings.Cut(strings.TrimSpace(line), ":"); ok && !slices.Contains(idleTunnels, name) {
			links = append(links, name)
		}
	}
	want.Equal(t, links, []string{"lo", "tap0"})
}

func TestPromiseNamesNeverAddresses(t *testing.T) {
	w := guestWorld(t)
	origin := fixture.NewOrigin(t, w.ca.TLS("a.example", "b.example"), fixture.OK)
	port := fmt.Sprint(origin.Addr.Port())
	w.resolver.Set("a.example", "127.0.0.1")
	w.resolver.Set("b.example", "127.0.0.1")
	sh := w.shell(strings.ReplaceAll("--allow a.example:PORT --service a.example:PORT --service b.example:PORT", "PORT", port))
	want.Has(t, sh.do("getent hosts a.example"), "198.18.")
	want.Equal(t, sh.do("code https://b.example:"+port), "403")
	want.Equal(t, w.resolver.Asked(), nil)
	want.Equal(t, sh.do(fmt.Sprintf("code https://a.example:%s; code --connect-to ::a.example: https://b.example:%[1]s", port)), "200 403")
	want.Equal(t, w.resolver.Asked(), []string{"a.example"})
	want.Equal(t, len(origin.Seen()), 1)
}

func TestPromiseOneReading(t *testing.T) {
	w := guestWorld(t)
	origin := w.http("a.example", fixture.OK)
	sh := w.shell("--policy " + w.write("p.rego", allowAll+"deny contains `no` if startswith(input.path, `/admin/`)"))
	want.Equal(t, sh.do(`for p in /admin%2fx //admin/x '/admin;a/x' /a/../admin/x /public%2fx; do code --path-as-is "a.example$p"; done`), "403 403 403 403 200")
	want.Equal(t, origin.Lines(), []string{"GET /public%2fx"})
}

func TestPromiseInternalIsOffBelowRego(t *testing.T) {
	w := guestWorld(t)
	origin := fixture.NewOrigin(t, nil, fixture.OK)
	port := fmt.Sprint(origin.Addr.Port())
	w.resolver.Set("inside.example", "127.0.0.1")
	w.resolver.Set("opened.example", "127.0.0.1")
	sh := w.shell("--mode observe --service opened.example:" + port + " --policy " + w.write("p.rego", allowAll))
	want.Has(t, sh.do("curl -s inside.example:"+port), "an internal address")
	want.Equal(t, origin.Connections.Load(), 0)
	want.Equal(t, sh.do("code opened.example:"+port), "200")
}

func TestPromiseSecretsStayOutside(t *testing.T) {
	w := guestWorld(t)
	bound, other := w.https("api.example", fixture.Echo), w.https("other.example", fixture.Echo)
	sh := w.shell("--allow api.example --allow other.example --secret TOKEN@api.example")
	seen := sh.do(`for h in api other; do curl -s -H "Authorization: Bearer $TOKEN" https://$h.example; done
		cat /proc/[0-9]*/environ /proc/cmdline; grep -rs "" /run /etc/gitconfig`)
	want.Equal(t, bound.Last().Header.Get("Authorization"), "Bearer "+secret)
	want.Has(t, other.Last().Header.Get("Authorization"), "Bearer postern_")
	want.Has(t, seen, "TOKEN=postern_")
	want.Equal(t, sh.end(), 0)
	want.Lacks(t, seen+sh.stderr.String()+fmt.Sprint(fixture.ReadTree(t, w.audit)), secret)
}

func TestPromiseNoRecordNoRequest(t *testing.T) {
	w := guestWorld(t)
	origin := w.http("a.example", func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/first" {
			want.Equal(t, w.records(audit.KindHTTP)[0].Target().RawPath, "/first")
		}
	})
	sh := w.shell("--allow a.example")
	want.Equal(t, sh.do("a=$(getent hosts a.example | cut -d' ' -f1); code a.example/first"), "200")
	want.NoError(t, os.Remove(filepath.Join(w.audit, w.sandboxID()+".jsonl")))
	fixture.Eventually(t, "a refusal", func() bool { return sh.do("code --resolve a.example:80:$a a.example") == "403" })
	before := len(origin.Seen())
	want.Has(t, sh.do("curl -s --resolve a.example:80:$a a.example"), "cannot be recorded")
	want.Equal(t, len(origin.Seen()), before)
	want.Equal(t, sh.end(), 125)
}

func TestPromiseNothingShared(t *testing.T) {
	w := guestWorld(t)
	origin := w.https("a.example", fixture.OK)
	const flags, script = "--allow a.example --secret TOKEN@a.example", "cat /note; echo mine >/note; md5sum </run/postern/ca.pem; echo $TOKEN; code https://a.example"
	first, second := w.shell(flags), w.shell(flags)
	one, two := strings.Split(first.do(script), "\n"), strings.Split(second.do(script), "\n")
	want.Has(t, two[0], "No such file")
	want.Equal(t, []bool{one[1] == two[1], one[2] == two[2]}, []bool{false, false})
	want.Equal(t, first.do("cat /note; code https://a.example"), "mine\n200")
	seen := origin.Seen()
	want.Equal(t, []bool{seen[0].Remote == seen[1].Remote, seen[0].Remote == seen[2].Remote}, []bool{false, true})
}
