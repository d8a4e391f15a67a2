package gateway_test

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"postern/audit"
	"postern/policy"
	"postern/test/fixture"
	"postern/test/want"
)

const (
	gitHubAPI = "https://api.github.com"
	// Both repositories can be read, so the sandbox is given ids of one that it may not change.
	writesToSite = `package postern.http
import data.postern.lib.github
allow if github.read("acme/site")
allow if github.read("acme/docs")
allow if github.comment("acme/site")
allow if github.open_pull_request("acme/site")
`
	site = `repository(owner:"Acme",name:"site")`
)

// gitHub is a world whose API gives whatever answer the test has set.
type gitHub struct {
	*world
	answer atomic.Value
}

func newGitHub(t *testing.T) *gitHub {
	g := &gitHub{world: newWorld(t)}
	g.answer.Store("{}")
	g.https("api.github.com", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Link", `<https://api.github.com/repositories/7/issues?q=>, <https://api.github.com/repositories/8/>; rel="next"`)
		w.Header().Set("Content-Encoding", "gzip")
		packed := gzip.NewWriter(w)
		defer packed.Close()
		fmt.Fprint(packed, g.answer.Load())
	})
	return g
}

func (g *gitHub) query(text, data string) {
	g.t.Helper()
	g.answer.Store(`{"data":` + data + `}`)
	g.expect(g.post(gitHubAPI+"/graphql", asQuery(text)), 200)
}

func (g *gitHub) comment(id string) answer {
	return g.post(gitHubAPI+"/graphql", asQuery(`mutation{addComment(input:{subjectId:"`+id+`",body:"hi"}){commentEdge{node{url}}}}`))
}

func TestAnIDCountsOnlyWhereGitHubGaveItAsTheRepositorysOwn(t *testing.T) {
	g := newGitHub(t)
	g.start(writesToSite)
	for i, c := range []struct {
		query, data string
		status      int
	}{
		{`{` + site + `{pullRequest(number:1){id}}}`, `{"repository":{"pullRequest":{"id":"ID"}}}`, 200},
		{`{r:` + site + `{i:issueOrPullRequest(number:1){...F}}} fragment F on Issue{x:id}`, `{"r":{"i":{"x":"ID"}}}`, 200},
		{`{` + site + `{issues{nodes{id}}}}`, `{"repository":{"issues":{"nodes":[null,{"id":"ID"}]}}}`, 200},
		{`{` + site + `{id}}`, `{"repository":{"id":"another"}},"errors":[{"id":"ID"}]`, 403},
		{`{` + site + `{id issue(number:1){id:title}}}`, `{"repository":{"issue":{"id":"ID"}}}`, 403},
		{`{` + site + `{id parent{id}}}`, `{"repository":{"parent":{"id":"ID"}}}`, 403},
		{`{` + site + `{id issue:parent{id}}}`, `{"repository":{"issue":{"id":"ID"}}}`, 403},
		{`{` + site + `{issue(number:1){id parent{id}}}}`, `{"repository":{"issue":{"parent":{"id":"ID"}}}}`, 403},
		{`{` + site + `{pullRequest(number:1){id headRepository{id}}}}`, `{"repository":{"pullRequest":{"headRepository":{"id":"ID"}}}}`, 403},
		{`{` + site + `{issueOrPullRequest(number:1){...on Issue{id} ...on PullRequest{id:title}}}}`, `{"repository":{"issueOrPullRequest":{"id":"ID"}}}`, 403},
		{`query A{` + site + `{id}} query B{` + site + `{id:description}}`, `{"repository":{"id":"ID"}}`, 403},
		{`{repository(owner:"acme",name:"docs"){issue(number:1){id}}}`, `{"repository":{"issue":{"id":"ID"}}}`, 403},
	} {
		id := fmt.Sprint("I_", i)
		g.expect(g.comment(id), 403)
		g.query(c.query, strings.ReplaceAll(c.data, "ID", id))
		if got := g.comment(id).status; got != c.status {
			t.Errorf("after %s a comment gets %d, want %d", c.query, got, c.status)
		}
	}
	for _, record := range g.records(audit.KindHTTP, 36) {
		again := fixture.Must(g.config.Policy.DecideRecorded(t.Context(), policy.HTTP, record.Input))
		want.Equal(t, again.Allow, record.Decision == audit.Allow)
	}
}

func TestTwoOperationsCannotSwapTheirRepositories(t *testing.T) {
	g := newGitHub(t)
	g.start(allowAll + `deny contains "known" if count(input.github.ids) > 0`)
	g.query(`query A{`+site+`{id}} query B{repository(owner:"acme",name:"docs"){id}}`, `{"repository":{"id":"R_1"}}`)
	g.expect(g.comment("R_1"), 200)
	g.query(`{a:`+site+`{id} b:repository(owner:"acme",name:"docs"){id}}`, `{"a":{"id":"R_1"},"b":{"id":"R_2"}}`)
	g.expect(g.comment("R_2"), 403, "known")
	want.Has(t, string(g.records(audit.KindHTTP, 4)[3].Input), `"ids":{"R_2":"acme/docs"}`)
}

func TestANextPageIsOfTheRepositoryThatLinkedToIt(t *testing.T) {
	g := newGitHub(t)
	g.start(writesToSite)
	g.expect(g.get(gitHubAPI+"/repositories/7/issues?page=2"), 403)
	g.expect(g.get(gitHubAPI+"/repos/acme/site/issues"), 200)
	g.expect(g.get(gitHubAPI+"/repositories/7/issues?page=2"), 200)
	g.expect(g.get(gitHubAPI+"/repositories/8/issues?page=2"), 403)
	g.expect(g.comment("7"), 403)
}

func TestIDsAreBoundedAndOutliveTheGateway(t *testing.T) {
	g := newGitHub(t)
	g.start(writesToSite)
	var nodes []string
	for i := range 4100 {
		nodes = append(nodes, fmt.Sprintf(`{"id":"I_%d"}`, i))
	}
	g.query(`{`+site+`{issues{nodes{id}}}}`, `{"repository":{"issues":{"nodes":[`+strings.Join(nodes, ",")+`]}}}`)
	want.Equal(t, len(g.State().GitHub), 4096)
	next := newGitHub(t)
	want.NoError(t, json.Unmarshal(fixture.Must(json.Marshal(g.State())), &next.config.State))
	next.start(writesToSite)
	next.expect(next.comment("I_4099"), 200)
	next.expect(next.comment("I_0"), 403)
}

func TestALongAnswerArrivesWhole(t *testing.T) {
	w := newWorld(t)
	long := `{"data":{"repository":{"id":"R_1","description":"` + strings.Repeat("x", 5<<20) + `"}}}`
	w.https("api.github.com", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, long) })
	w.start(writesToSite)
	want.Equal(t, w.post(gitHubAPI+"/graphql", asQuery(`{`+site+`{id description}}`)).body == long, true)
	want.Equal(t, len(w.State().GitHub), 1)
}

func TestRulesThatDoNotReadGitHubFactsGetNone(t *testing.T) {
	g := newGitHub(t)
	g.start(oneRepository)
	g.query(`{`+site+`{id}}`, `{"repository":{"id":"R_1"}}`)
	g.expect(g.comment("R_1"), 200)
	want.Equal(t, len(g.State().GitHub), 0)
	recorded := g.records(audit.KindHTTP, 2)[1].Input
	want.Lacks(t, string(recorded), `"github":`)
	want.Has(t, fmt.Sprint(load(t, policy.Sources{}, writesToSite).Lacks(t.Context(), policy.HTTP, recorded)), "input.github")
}

func TestAShadowPolicyKnowsIDsToo(t *testing.T) {
	g := newGitHub(t)
	g.config.Shadow = load(t, policy.Sources{}, writesToSite)
	g.start(allowAll)
	g.query(`{`+site+`{issue(number:1){id}}}`, `{"repository":{"issue":{"id":"I_1"}}}`)
	g.expect(g.comment("I_1"), 200)
	g.expect(g.comment("I_2"), 200)
	records := g.records(audit.KindHTTP, 3)
	want.Equal(t, records[1].Shadow, nil)
	want.Equal(t, records[2].Shadow.Verdict, audit.Deny)
}

func TestGitHubsRulesLeaveOtherHostsQueriesAlone(t *testing.T) {
	w := newWorld(t)
	w.https("api.test", fixture.OK)
	w.start(writesToSite + `allow if input.host == "api.test"`)
	w.expect(w.get(graphQLURL+"?documentId=1&variables=%7B%7D"), 200)
}

func TestCurlOpensAPullRequestWithNoContentType(t *testing.T) {
	g := newGitHub(t)
	g.start(writesToSite)
	open := func(head string) answer {
		return g.do("POST", gitHubAPI+"/repos/acme/site/pulls", `{"title":"A fix","head":"`+head+`"}`, "Content-Type", "application/x-www-form-urlencoded")
	}
	g.expect(open("agent/x"), 200)
	g.expect(open("other:main"), 403)
}

func TestASignedURLServesOnlyItsOwnRepositoryAndDirection(t *testing.T) {
	const asset = "https://release-assets.githubusercontent.com/1/file?sig=a%2Fb"
	w, lfs := newWorld(t), &fixture.LFS{Next: http.RedirectHandler(asset, http.StatusFound)}
	lfs.Objects.Store("abc", "content")
	for _, host := range append(fixture.LFSHosts, "github.com") {
		w.https(host, lfs.ServeHTTP)
	}
	w.https("release-assets.githubusercontent.com", fixture.OK)
	w.start(writesToSite + `allow if github.fetch("acme/site")
allow if github.push("acme/docs", "agent/")
allow if startswith(input.path, "/acme/other.git/")`)
	batch := func(repo, operation string) answer {
		return w.post("https://github.com/"+repo+".git/info/lfs/objects/batch", `{"operation":"`+operation+`","objects":[{"oid":"abc"}]}`)
	}
	link := func(repo, operation string) string {
		var got struct {
			Objects []struct {
				Actions map[string]struct{ Href string }
			}
		}
		want.NoError(t, json.Unmarshal([]byte(batch(repo, operation).body), &got))
		return got.Objects[0].Actions[operation].Href
	}
	w.expect(w.get(link("acme/other", "download")), 403)
	download := link("acme/site", "download")
	w.expect(w.get(download), 200, "content")
	w.expect(w.get(download+"&more=1"), 403)
	w.expect(batch("acme/site", "upload"), 403)
	w.expect(w.do("PUT", link("acme/other", "upload"), "new"), 403)
	upload := link("acme/docs", "upload")
	w.expect(w.do("PUT", upload, "new"), 200)
	w.expect(w.get(upload), 403)
	w.expect(w.get(asset), 403)
	w.get("https://github.com/acme/site/releases/download/v1/file")
	w.expect(w.get(asset), 200)
}

func TestVariablesThatGitHubWouldIgnoreCannotHideADefault(t *testing.T) {
	g := newGitHub(t)
	g.start(writesToSite)
	const query = `{"query":"query($n:String=\"other\"){repository(owner:\"acme\",name:$n){id}}",`
	g.expect(g.post(gitHubAPI+"/graphql", query+`"variables":{"n":"site"}}`), 200)
	g.expect(g.post(gitHubAPI+"/graphql", query+`"variables":{"N":"site"}}`), 403)
	g.expect(g.post(gitHubAPI+"/graphql", query+`"Variables":{"n":"site"}}`), 403, "spell their key")
}

func TestAComparisonCannotShowAForksBranch(t *testing.T) {
	g := newGitHub(t)
	g.start(writesToSite)
	g.expect(g.get(gitHubAPI+"/repos/acme/site/compare/main...agent/x"), 200)
	g.expect(g.get(gitHubAPI+"/repositories/7/compare/main...agent/x"), 200)
	for _, path := range []string{
		"/repos/acme/site/compare/agent/x...other:main", "/repos/acme/site/compare/main...other%3Amain", "/repos/acme/site//compare/main...other:main",
		"/repos/acme/site/dependency-graph/compare/main...other:main", "/repositories/7/compare/main...other:site:main",
	} {
		g.expect(g.get(gitHubAPI+path), 403)
	}
}

func TestAPullRequestNeedsAHeadThatTheRulesHaveSeen(t *testing.T) {
	const pulls = gitHubAPI + "/repos/acme/site/pulls"
	g := newGitHub(t)
	// With this rule a form is judged as one, and so has no input.json.
	g.start(writesToSite + `allow if input.form.ping == ["1"]`)
	g.expect(g.post(pulls, `{"title":"A fix","head":"agent/x","base":"main"}`), 200)
	g.expect(g.do("POST", pulls, "title=x&head=other%3Amain&base=main", "Content-Type", formType), 403)
	g.expect(g.post(pulls, `[{"title":"x","head":"other:main","base":"main"}]`), 403)
	g.expect(g.post(pulls, `{"issue":1,"head":"agent/x","base":"main"}`), 403)
}
