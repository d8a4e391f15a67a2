package policy_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"postern/dns/hostname"
	"postern/gateway"
	"postern/policy"
	"postern/test/fixture"
	"postern/test/want"
)

// head is three lines, so that the rules of a case start at line 4.
const head = "package postern.http\nimport data.postern.lib.http\nimport data.postern.lib.budget\n"

// loadCase allows a.test and b.test as --allow does, unless the rules have an allow of their own.
func loadCase(t *testing.T, rules, data string) *policy.Policy {
	t.Helper()
	sources := policy.Sources{Modules: []string{head + rules}, Data: []string{fixture.File(t, "data.yaml", cmp.Or(data, "{}"))}}
	if !strings.Contains(rules, "allow if") {
		sources.Allow = []hostname.Pattern{{Host: "test", Subdomains: true}}
	}
	p, err := policy.Load(t.Context(), sources)
	if err != nil {
		t.Fatalf("%s\n%v", rules, err)
	}
	return p
}

// passes takes "METHOD URL", then perhaps a header as NAME:VALUE, a JSON body, or "streamed".
func passes(t *testing.T, p *policy.Policy, request string) bool {
	words := strings.Fields(request)
	r := fixture.Must(http.NewRequest(words[0], words[1], nil))
	var body []byte
	for _, word := range words[2:] {
		if json.Valid([]byte(word)) {
			body = []byte(word)
			r.Header.Set("Content-Type", "application/json")
		} else if name, value, ok := strings.Cut(word, ":"); ok {
			r.Header.Add(name, value)
		}
	}
	for _, in := range fixture.Must(gateway.Inputs(r, body, policy.Sandbox{Labels: map[string]string{"level": "3"}}, p)) {
		if strings.HasSuffix(request, " streamed") {
			in.ContentLength = -1
		}
		decision, err := p.Decide(t.Context(), policy.HTTP, in)
		if err != nil || !decision.Allow || len(decision.Asks)+len(decision.Marks)+len(decision.Alerts)+len(decision.Withhold) > 0 {
			return false
		}
	}
	return true
}

const (
	get      = "GET https://a.test/"
	other    = "GET https://b.test/"
	post     = "POST https://a.test/ "
	deny     = `deny contains "no" if `
	allowA   = `allow if { input.origin == "https://a.test"; `
	forced   = get + "?force=true"
	twice    = get + "?force=false&force=true"
	unforced = get + "?force=false"
	okBody   = post + `{"channel":"ok"}`
	noKey    = post + `{"Channel":"evil"}`
)

var marked = regexp.MustCompile(`(?s)«(.*)»`)

// In each case, the form that the warning gives replaces what is between « and ».
func TestTheFormThatAWarningGivesRefusesWhatEscaped(t *testing.T) {
	for _, c := range []struct{ rules, data, escaping, harmless string }{
		// Another type.
		{deny + `«input.query.force == "true"»`, "", twice, unforced},
		{deny + `«true == input.query.force»`, "", forced, get},
		{deny + `«input.headers["x-mode"] == "admin"»`, "", get + " X-Mode:admin", get},
		{deny + `«object.get(input.query, "force", "") == "true"»`, "", forced, get},
		{deny + `{ «input.query.force in {"true", "1"}» }`, "", twice, unforced},
		{deny + `{ «input.query.limit < 5» }`, "", get + "?limit=1", get + "?limit=9"},
		{deny + `«input.sandbox.labels.level < count(input.path)»`, "", get + "long", get},
		{deny + `count(input.path) > «"3"»`, "", get + "long", get},
		{deny + `input.json.amount > «"1,000"»`, "", post + `{"amount":5000}`, post + `{"amount":5}`},
		{deny + `input.port in data.ports`, `ports: [«"80"»]`, "GET http://a.test/", get},
		{deny + `«"admin" in input.path»`, "", get + "admin", get},
		{deny + `«"force" in input.query»`, "", forced, get},
		{deny + `input.method in «"DELETE"»`, "", "DELETE https://a.test/", get},
		{deny + `«not input.query»`, "", get, forced},
		{allowA + `«input.query.force != "true"» }`, "", twice, get},
		{allowA + `«not input.query.force in {"true"}» }`, "", twice, get},
		{`forces(values) if «values == "true"»` + "\n" + deny + `forces(input.query.force)`, "", forced, get},
		{`forces if «input.query.force == "true"»` + "\n" + allowA + `not forces }`, "", twice, get},
		// Another spelling.
		{deny + `input.method in {"PUT", «"delete"»}`, "", "DELETE https://a.test/", get},
		{deny + `input.method == «"DELET"»`, "", "DELETE https://a.test/", get},
		{deny + `lower(input.method) == «"DELETE"»`, "", "DELETE https://a.test/", get},
		{deny + `input.host in {«"https://A.test/"»}`, "", get, other},
		{deny + `input.host == «"a.test:443"»`, "", get, other},
		{deny + `«input.host in {"*.a.test", "c.test"}»`, "", "GET https://x.a.test/", get},
		{deny + `endswith(input.host, «".A.test"»)`, "", "GET https://x.a.test/", get},
		{deny + `input.origin in {«"http://A.test:80/"»}`, "", "GET http://a.test/", get},
		{deny + `input.scheme in {«"HTTP"»}`, "", "GET http://a.test/", get},
		{deny + `startswith(input.path, «"admin"»)`, "", get + "admin", get},
		{deny + `«"X-Mode"» in object.keys(input.headers)`, "", get + " X-Mode:a", get},
		{deny + `input.headers[«"user_agent"»]`, "", get + " User-Agent:a", get},
		{deny + `input.git.repo in {«"Acme/Site.git"»}`, "", get + "acme/site.git/info/refs?service=git-upload-pack", get},
		{deny + `input.path == «"/a%20b"»`, "", get + "a%20b", get},
		{deny + `input.path == «"https://a.test/admin"»`, "", get + "admin", get},
		{deny + `«input.path == "/admin/*"»`, "", get + "admin/x", get},
		{deny + `«startswith(input.path, "/admin/**")»`, "", get + "admin/x", get},
		{deny + `«startswith(input.raw_path, "/admin")»`, "", get + "%61dmin", get},
		{deny + `startswith(input.host, «"https://a.test"»)`, "", get, other},
		{deny + `startswith(input.origin, «"a.test"»)`, "", get, other},
		// Slips.
		{deny + `{ «input.method == "PUT"; input.method == "DELETE"» }`, "", "DELETE https://a.test/", get},
		{deny + `«regex.match(input.path, "^/admin")»`, "", get + "admin/x", get},
		{deny + `«startswith("/admin", input.path)»`, "", get + "admin/x", get + "x"},
		// A message that is undefined.
		{`deny contains sprintf("no %s", [«input.json.name»]) if input.method == "POST"`, "", okBody, get},
		{`deny contains sprintf("%s", [«input.headers.accept[0]»]) if input.method == "POST"`, "", post, get},
		{`deny contains m if { input.method == "POST"; m := concat(" ", ["no", «input.sandbox.labels.team»]) }`, "", post, get},
		// Data.
		{deny + `input.host in data.blocked`, "blocked: «a.test»", get, other},
		{deny + `input.host in data.blocked`, "blocked: «c.test, a.test»", get, other},
		{deny + `input.host in data.blocked`, "blocked: [c.test, «A.test»]", get, other},
		{deny + `input.host == data.blocked[_]`, "blocked: [«a.test.»]", get, other},
		{deny + `{ some host in data.blocked; input.host == host }`, "blocked: «a.test»", get, other},
		{deny + `«input.host == data.blocked»`, "blocked: [a.test]", get, other},
		{deny + `«data.blocked[input.host]»`, "blocked: [a.test]", get, other},
		{deny + `«input.host in data.blocked»`, "blocked: {a.test: true}", get, other},
		{deny + `data.blocked[input.host]`, "blocked: {«A.test»: true}", get, other},
		{deny + `{ some name in data.banned; input.headers[name] }`, "banned: [«X-Mode»]", get + " X-Mode:a", get},
		{deny + `count(input.path) > data.most`, `most: «"3"»`, get + "long", get},
		{deny + `input.host in data.levels[input.sandbox.labels.level]`, `levels: {"3": [«A.test»]}`, get, other},
		{`blocked := {host | some host in data.blocked}` + "\n" + deny + `input.host in blocked`, "blocked: «a.test»", get, other},
		// Absent.
		{deny + "«not input.json.channel in {\n\t\"#a\", # one\n\t\"ok\",\n}»", "", noKey, okBody},
		{deny + `«input.json.channel != "ok"»`, "", noKey, okBody},
		{deny + `«input.json.channel != data.channel»`, "channel: ok", noKey, okBody},
		{deny + `«not input.json.channel in {"ok"}»`, "", noKey, okBody},
		{deny + `«not startswith(input.json.channel, "o")»`, "", noKey, okBody},
		{deny + `«not lower(input.json.channel) == "ok"»`, "", noKey, okBody},
		{deny + `«not data.channels[input.json.channel]»`, "channels: {ok: true}", noKey, okBody},
		{deny + `«object.get(input.json, "channel", "") != "ok"»`, "", post, okBody},
		{deny + `{ «channel := input.json.channel»; channel != "ok" }`, "", noKey, okBody},
		{`«channel := input.json.channel»` + "\n" + deny + `channel != "ok"`, "", noKey, okBody},
		{deny + `«not is_ok(input.json.channel)»` + "\n" + `is_ok(c) if c == "ok"`, "", noKey, okBody},
		{deny + `«input.json.all[_].to != "ok"»`, "", post + `{"all":[{}]}`, post + `{"all":[{"to":"ok"}]}`},
		{deny + `{ some one in input.json.all; «one.to != "ok"» }`, "", post + `{"all":[{}]}`, post + `{"all":[{"to":"ok"}]}`},
		{deny + `«input.query.force != ["false"]»`, "", get, unforced},
		{deny + `«input.segments[1] != "acme"»`, "", get + "repos", get + "repos/acme"},
		{`ask contains "?" if «input.json.channel != "ok"»`, "", noKey, okBody},
		{`mark contains "m" if «input.json.channel != "ok"»`, "", noKey, okBody},
		{`alert contains "!" if «input.json.channel != "ok"»`, "", noKey, okBody},
		{`withhold contains "key" if «input.json.channel != "ok"»`, "", noKey, okBody},
		{deny + `«input.content_length > 1000»`, "", post + "streamed", okBody},
		{allowA + `«input.content_length <= 1000» }`, "", post + "streamed", okBody},
		{deny + `«split(input.json.channel, "/")[0] != "ok"»`, "", noKey, okBody},
		// Repeated.
		{deny + `{ «split(input.query.force[0], ",")[0] != "false"» }`, "", twice, unforced},
		{deny + `{ «input.query.force[0] == "true"» }`, "", twice, unforced},
		{deny + `{ «input.query.force[0] != "false"» }`, "", twice, unforced},
		{deny + `{ «not input.query.force[0] == "false"» }`, "", twice, unforced},
		{deny + `{ «first := input.query.force[0]»; lower(first) == "true" }`, "", twice, unforced},
		{deny + `{ «input.graphql.fields[0].name == "drop"» }`, "", post + `{"query":"{a,drop}"}`, post + `{"query":"{a}"}`},
		{deny + `«input.query.force == ["true"]»`, "", twice, unforced},
		{deny + `«not "false" in input.query.force»`, "", twice, unforced},
		{`first := input.query.force[0]` + "\n" + deny + `first == "true"` + "\n«»", "", twice, unforced},
		{allowA + `«input.query.force[0] == "false"» }`, "", twice, unforced},
		{allowA + `«"false" in input.query.force» }`, "", twice, unforced},
		// Another scheme or port.
		{deny + `«http.host_in({"a.test"})»`, "", "GET http://a.test/", other},
		{deny + `«input.origin == "https://a.test"»`, "", "GET http://a.test/", other},
		{deny + `«input.origin in {"https://a.test", "https://c.test"}»`, "", "GET http://a.test/", other},
		{deny + `«input.origin == "https://a.test"»` + "\n" + `allow if input.origin in {"https://a.test:8443", "https://b.test"}`, "", "GET https://a.test:8443/", other},
	} {
		t.Run(c.rules, func(t *testing.T) {
			before := loadCase(t, marked.ReplaceAllString(c.rules, "$1"), marked.ReplaceAllString(c.data, "$1"))
			want.Equal(t, passes(t, before, c.escaping), true)
			warnings := before.Warnings()
			if len(warnings) != 1 || warnings[0].Line != 4 {
				t.Fatalf("there should be one warning, about line 4:\n%v", warnings)
			}
			form := regexp.MustCompile(`^.*(?:write|: add) `).ReplaceAllString(warnings[0].Message, "")
			after := loadCase(t, marked.ReplaceAllLiteralString(c.rules, form), marked.ReplaceAllLiteralString(c.data, form))
			if len(after.Warnings()) > 0 || passes(t, after, c.escaping) || !passes(t, after, c.harmless) {
				t.Errorf("after %q, the escaping request passes: %t, the harmless one: %t, and the warnings are: %v",
					warnings[0].Message, passes(t, after, c.escaping), passes(t, after, c.harmless), after.Warnings())
			}
		})
	}
}

func TestTheFormsForPushesAndDatesRefuseWhatEscaped(t *testing.T) {
	push := func(refs ...string) *policy.Input {
		in := &policy.Input{Host: "github.com", Origin: "https://github.com", Git: &policy.Git{Repo: "acme/site", Operation: "push"}}
		for _, ref := range refs {
			in.Git.Refs = append(in.Git.Refs, policy.GitRef{Name: "refs/heads/" + ref})
		}
		return in
	}
	download := func(date string) *policy.Input {
		return &policy.Input{Registry: &policy.Registry{Operation: "download", Published: date}}
	}
	for rules, c := range map[string]struct{ escaping, harmless *policy.Input }{
		deny + `{ «data.postern.lib.github.push("acme/site", "main")» }`:    {push("main", "x"), push("x")},
		deny + `{ some ref in input.git.refs; ref.name == «"main"» }`:       {push("main"), push("x")},
		deny + `input.registry.published > "2026-01-01T00:00:00Z"` + "\n«»": {download(""), download("2020-01-01T00:00:00Z")},
	} {
		isDenied := func(p *policy.Policy, in *policy.Input) bool {
			return fixture.Must(p.Decide(t.Context(), policy.HTTP, in)).Denied
		}
		before := loadCase(t, marked.ReplaceAllString(rules, "$1"), "")
		form := regexp.MustCompile(`^.*: (?:write|add) `).ReplaceAllString(before.Warnings().Error(), "")
		after := loadCase(t, marked.ReplaceAllLiteralString(rules, form), "")
		want.Equal(t, []bool{isDenied(before, c.escaping), isDenied(after, c.escaping), isDenied(after, c.harmless)}, []bool{false, true, false})
		want.Equal(t, after.Warnings().Error(), "")
	}
}

func TestWhatFailsClosedOrHasNoOneFormIsNamedToo(t *testing.T) {
	const exceeded = `deny contains r if some r in budget.`
	for rules, message := range map[string]string{
		exceeded + `exceeded({"bytes_out": "1,000"})`:                                `"1,000" is no limit for bytes_out: write 1000`,
		exceeded + `exceeded_per_minute({"tokens": "1K"})`:                           `"1K" is a size, and tokens does not count bytes`,
		exceeded + `exceeded_for_host({"request": 5})`:                               `write "requests"`,
		exceeded + `exceeded(data.none)`:                                             `null in data.none is not one`,
		deny + `input.host in data.none`:                                             `null in data.none is not a list: write []`,
		deny + `input.host in data.gone`:                                             `data.gone is not set`,
		deny + `http.to_host(data.none)`:                                             `null in data.none is not a list`,
		deny + `http.to_host({"A.test:443"})`:                                        `write "a.test"`,
		deny + `http.path_under("admin/*")`:                                          `write "/admin/"`,
		deny + `data.postern.lib.github.fetch("site")`:                               `write "OWNER/site"`,
		deny + `data.postern.lib.registry.read("pip", "https://a.b")`:                `no ecosystem "pip"`,
		deny + `data.postern.lib.model.openai("https://a.test/v1")`:                  `write "https://a.test"`,
		deny + `data.postern.lib.s3.write("acme", "a/")`:                             `use s3.to_bucket`,
		deny + `startswith(input.headers.accept, "a")`:                               `write some item in input.headers.accept; startswith(item, "a")`,
		deny + `"Private" in input.sandbox.marks` + "\n" + `mark contains "private"`: `write "private"`,
		deny + `not endswith(input.host, "a.test")`:                                  `also matches evila.test`,
		`allow if { some end in ["a.test"]; endswith(input.origin, end) }`:           `also matches evila.test`,
		deny + `input.method == "PUT,DELETE"`:                                        `a set of methods`,
		deny + `contains(input.raw_path, "?force")`:                                  `use input.query`,
		deny + `endswith(input.origin, ".a.test")`:                                   `write endswith(input.host, ".a.test")`,
		deny + `input.sandbox.marks == ["private"]`:                                  `write "private" in input.sandbox.marks`,
		`allow := false if input.method == "PUT"`:                                    `write deny contains`,
		deny + `"a.test" in input.headers.host`:                                      `use input.host`,
		deny + `"Bearer a" in input.headers.authorization`:                           `is masked`,
	} {
		want.Has(t, loadCase(t, rules, "none:").Warnings().Error(), "module1.rego:4: ", message)
	}
}

func TestRulesThatHoldGetNoWarning(t *testing.T) {
	for _, rules := range []string{
		deny + `{ input.json.channel; input.json.channel != "ok" }`,
		deny + `{ is_string(input.json.channel); not input.json.channel in {"ok"} }`,
		deny + `{ "channel" in object.keys(input.json); input.json.channel != "ok" }`,
		deny + `{ has_channel; input.json.channel != "ok" }` + "\nhas_channel if input.json.channel",
		deny + `input.json.channel != "ok"` + "\n" + deny + `not input.json.channel`,
		deny + `input.json.url != null`,
		deny + `input.json.amount > 100`,
		deny + `not input.json.channel == data.hosts[0]`,
		deny + `{ some value in input.query.channel; value != "ok" }`,
		deny + `input.query.a[0] == "b"` + "\n" + deny + `{ some values in input.query; count(values) > 1 }`,
		deny + `input.content_length > 5` + "\n" + deny + `input.content_length == -1`,
		deny + `input.segments[0] == "admin"`,
		deny + `is.bad` + "\nis.bad if is.put\n" + `is.put if input.method == "PUT"`,
		deny + `neq(1, 2, input.json.a)`,
		deny + `{ [a, {"b": b}] := input.json.pair; some i; input.segments[i] == a; b, a in input.json }`,
		deny + `{ every key, values in input.query { key != "a"; values } }`,
		deny + `count({key: 1 | some key, _ in input.headers; key == "a"}) > 0`,
		deny + `level(input.method) > 1` + "\n" + `level("PUT") := 2` + "\n" + `level(m) := 1 if m == "GET" else := 0`,
		deny + `{ input.query.a == "b" with input.query.a as "b"; walk(input.json, [_, "x"]) }`,
		deny + `input.git.repo != "acme/site"`,
		deny + `not input.mcp.tool in {"", "search"}`,
		deny + `not http.host_in(data.hosts)`,
		deny + `input.origin != "https://a.test"`,
		deny + `input.host in data.hosts`,
		deny + `input.host in data.empty`,
		deny + `http.to_host({"A.test.", "*.b.test"})`,
		deny + `http.to_host("a.test")`,
		deny + `input.host in {"::1", "192.0.2.1", "xn--bcher-kva.test"}`,
		deny + `input.method in {"PROPFIND", "MOVE", "LOCK", "TRACE"}`,
		deny + `object.get(input.query, "a", "") == ""`,
		deny + `has(input.query.a)` + "\n" + `has(x) if { is_string(x); x == "b" }` + "\n" + `has(x) if "b" in x`,
		`deny contains sprintf("%s", [input.headers.accept[0]]) if input.headers.accept[0]` + "\n" + deny + `count(input.headers.accept) > 1`,
		`deny contains sprintf("%s %s", [input.method, input.json.a]) if input.json.a > 1`,
		`deny contains sprintf("%s", [input.query.a]) if { some a in input.query.a; a == "b" }`,
		`deny contains sprintf("%s", [input.query.a]) if input.query.a[_] == "b"`,
		`deny contains sprintf("%s", [input.json.a]) if is_bad(input.json.a)` + "\nis_bad(1)\nis_bad(2)",
		deny + `{ input.segments[0] == "a"; input.segments[1] == "b"; input.method != "GET"; input.method != "HEAD" }`,
		deny + `contains(input.host, "paste")`,
		`default allow := false`,
		deny + `startswith(input.host, "admin.")`,
		deny + `contains(input.raw_path, "%2e")`,
		`deny contains r if some r in budget.exceeded({"bytes_out": "1K", "bytes_in": "1.5 MiB", "tokens": 5})`,
		allowA + `input.json.channel != "secret" }` + "\n" + deny + `{ input.origin == "https://a.test"; input.method == "PUT" }`,
		`allow if http.host_in(data.hosts)` + "\n" + deny + `input.origin == "https://a.test"`,
	} {
		if warnings := loadCase(t, rules, "{hosts: [a.test], empty: []}").Warnings(); len(warnings) > 0 {
			t.Errorf("%s\n%v", rules, warnings)
		}
	}
}

func TestTheRulesInTheExamplesAndTheManualHold(t *testing.T) {
	for _, example := range fixture.Must(filepath.Glob("../rego/examples/*")) {
		want.Equal(t, fixture.Must(policy.Load(t.Context(), policy.Sources{Paths: []string{example}})).Warnings().Error(), "")
	}
	checked := 0
	for _, pattern := range []string{"../README.md", "../docs/*.md", "../docs/recipes/*.md"} {
		for _, page := range fixture.Must(filepath.Glob(pattern)) {
			for _, block := range fixture.Blocks(page) {
				if block.Language != "rego" {
					continue
				}
				checked++
				sources := policy.Sources{Modules: []string{block.Text}, Guardrail: strings.Contains(block.Text, "allow := true")}
				warnings := fixture.Must(policy.Load(t.Context(), sources)).Warnings()
				if len(warnings) > 0 {
					t.Errorf("%s, under %q:\n%v", page, block.Heading, warnings)
				}
			}
		}
	}
	want.Equal(t, checked > 5, true)
}

func TestAGuardrailWithNoDataIsNotLoadedButItsArchiveOpens(t *testing.T) {
	rules := head + "allow := true\n" + deny + "input.host in data.blocked"
	_, err := policy.Load(t.Context(), policy.Sources{Modules: []string{rules}, Guardrail: true})
	want.Error(t, err, "module1.rego:5: data.blocked is not set", "data.yaml beside the Rego")

	folder := fixture.Files{"g.rego": rules, "data.yaml": "blocked: [a.test]"}.Write(t, t.TempDir())
	p := fixture.Must(policy.Load(t.Context(), policy.Sources{Paths: []string{folder}, Guardrail: true}))
	want.Equal(t, []bool{passes(t, p, get), passes(t, p, other)}, []bool{false, true})

	stored := fmt.Appendf(nil, `{"v":1,"guardrail":true,"modules":[{"name":"g.rego","text":%q}]}`, strings.Replace(rules, head, "package postern.http\n", 1))
	want.Equal(t, passes(t, fixture.Must(policy.Open(t.Context(), stored)), get), true)
}

func TestARuleThatReadsARedactedKeyIsNamed(t *testing.T) {
	for rule, isBlind := range map[string]bool{
		`input.json.user.Email == "a"`:    true,
		`input.json.email.domain`:         true,
		`"a" in input.query.email`:        true,
		`"a" in input.headers.email`:      true,
		`input.mcp.arguments.email == ""`: true,
		`input.json.email`:                false,
		`input.json.name == "a"`:          false,
		`input.host == "a.test"`:          false,
	} {
		warnings := loadCase(t, deny+rule, "").WarningsIfRedacted([]string{"EMAIL", "host"})
		if isBlind != strings.Contains(warnings.Error(), "module1.rego:4: ") {
			t.Errorf("%s: %v", rule, warnings)
		}
	}
}

func TestATestsInputMustBeOneThatARequestCanHave(t *testing.T) {
	for test, message := range map[string]string{
		`test_a if not allow with input as {"orign": "https://b.test"}`:                                      `"orign", which no request has: write "origin"`,
		`test_a if not allow with input.orign as "https://b.test"`:                                           `write "origin"`,
		`test_a if { r := {"git": {"rep": "a"}}; not allow with input as r }`:                                `write "repo"`,
		`test_a if not allow with input as r({"orign": ""})` + "\n" + `r(x) := object.union({"port": 1}, x)`: `write "origin"`,
		`test_a if not allow with input as {"query": {"force": "true"}}`:                                     `write ["true"]`,
		`test_a if not allow with input as {"origin": "https://b.test", "json": {"orign": 1}}`:               "",
	} {
		files := fixture.Files{"p.rego": head + allowA + "true }", "p_test.rego": "package postern.http\n" + test}
		sources := policy.Sources{Paths: []string{files.Write(t, t.TempDir())}}
		warnings, result := fixture.Must(policy.Load(t.Context(), sources)).Warnings(), fixture.Must(policy.Test(t.Context(), sources)).Tests[0]
		if message == "" {
			want.Equal(t, warnings.Error()+result.Outcome, "pass")
			continue
		}
		want.Has(t, warnings.Error(), "p_test.rego:2: ", message)
		want.Has(t, result.Outcome+": "+result.Message, "error: ", message)
	}
}

func TestLinesThatEndWithCRAloneAreNamed(t *testing.T) {
	const rules = "package postern.http\n# No PUT.\n" + deny + "input.method == \"PUT\"\n"
	load := func(text, lineEnd string) (*policy.Policy, error) {
		return policy.Load(t.Context(), policy.Sources{Paths: []string{fixture.File(t, "p.rego", strings.ReplaceAll(text, "\n", lineEnd))}})
	}
	want.Has(t, fixture.Must(load(rules, "\r")).Warnings().Error(), "p.rego:1: a line ends with CR alone")
	_, err := load("# A policy.\n"+rules, "\r")
	want.Error(t, err, "CR alone")
	want.Equal(t, fixture.Must(load(rules, "\r\n")).Warnings().Error(), "")
}
