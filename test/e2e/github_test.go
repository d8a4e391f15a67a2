//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/vektah/gqlparser/v2"
	"github.com/vektah/gqlparser/v2/ast"

	"postern/test/fixture"
	"postern/test/want"
)

const gitHubFlags = "--policy github.rego --secret GITHUB_TOKEN@github.com --secret GITHUB_TOKEN@api.github.com --secret GITHUB_TOKEN@codeload.github.com"

// gitHubSchema is GitHub's own, which test/tools/github/install puts beside the programs.
var gitHubSchema = sync.OnceValue(func() *ast.Schema {
	bin := filepath.Dir(fixture.Must(exec.LookPath("gh-debian")))
	text := fixture.Must(os.ReadFile(filepath.Join(bin, "../github/schema.graphql")))
	return gqlparser.MustLoadSchema(&ast.Source{Input: string(text)})
})

type gitHub struct {
	*world
	api *fixture.GitHubAPI
	git *fixture.GitHost
	lfs *fixture.LFS
}

// withGitHub starts a stand-in whose one token reaches every repository, and writes the manual's policy.
func (w *world) withGitHub() gitHub {
	needProgram(w.t, "gh", "gh-debian", "git-lfs")
	g := gitHub{world: w, git: fixture.NewGitHost(w.t, "acme/site", "acme/theme", "acme/other")}
	g.api = fixture.NewGitHubAPI(gitHubSchema(), secret, "acme/site", "acme/upstream", "acme/other")
	g.git.Password = secret
	g.lfs = &fixture.LFS{Next: g.git}
	w.https("api.github.com", g.api.ServeHTTP)
	for _, host := range append(fixture.LFSHosts, "github.com") {
		w.https(host, g.lfs.ServeHTTP)
	}
	w.https("codeload.github.com", func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "archive ", r.URL.Path) })
	w.write("github.rego", fixture.Blocks("../../docs/github.md")[0].Text)
	w.env = append(w.env, "GITHUB_TOKEN="+secret)
	return g
}

// shell starts a sandbox in which gh is the given program.
func (g gitHub) shell(flags, gh string) *process {
	p := g.world.shell(gitHubFlags + " " + flags)
	p.do(fmt.Sprintf(`export HOME=%s PATH=%s:$PATH GH_NO_UPDATE_NOTIFIER=1 GH_TELEMETRY=false; gh() { command %s "$@"; }
		git config --global user.name agent; git config --global user.email agent@acme.example`,
		g.t.TempDir(), filepath.Dir(fixture.Must(exec.LookPath("gh-debian"))), gh))
	return p
}

func (p *process) succeeds(script string, parts ...string) {
	p.t.Helper()
	want.Has(p.t, p.do("(set -e; "+script+"); echo status $?"), append(parts, "status 0")...)
}

func (p *process) fails(script string) string {
	p.t.Helper()
	output := p.do("(set -e; " + script + "); echo status $?")
	want.Lacks(p.t, output, "status 0")
	return output
}

func TestPinnedGhWorksOnOneRepository(t *testing.T) {
	for _, gh := range []string{"gh", "gh-debian"} {
		t.Run(gh, func(t *testing.T) {
			g := hostWorld(t).withGitHub()
			p := g.shell("--on-alert kill", gh)
			p.do("git clone -q git@github.com:acme/site.git; cd site")
			p.succeeds("git switch -qc agent/fix; git commit -q --allow-empty -m fix; git push -qu origin agent/fix")
			for _, step := range [][2]string{
				{"gh auth status", "Logged in to github.com"},
				{"gh repo view", "All about acme/site"},
				{"gh pr create --title 'A fix' --body 'It works.'", "https://github.com/acme/site/pull/3"},
				{"gh pr view", "It works."},
				{"gh pr comment --body 'Please look.'", "pull/3#issuecomment-1"},
				{"gh pr view 3 --comments", "Please look."},
				{"gh pr view 2 --json title,files,commits,reviews,statusCheckRollup", "A change to acme/site"},
				{"gh pr list", "A fix"},
				{"gh pr list --author agent --search 'fix in:title'", "A fix"},
				{"gh issue list", "An issue of acme/site"},
				{"gh issue list --label bug", "An issue of acme/site"},
				{"gh issue view 1", "An issue of acme/site"},
				{"gh issue comment 1 --body Seen.", "#issuecomment-1"},
				{"gh api --paginate repos/acme/site/labels", "second page"},
				{"gh api repos/acme/site/tarball/main", "archive /acme/site/"},
			} {
				p.succeeds(step[0], step[1])
			}
			want.Lacks(t, p.stderr.String(), "refused")
			for _, command := range []string{
				"gh pr merge 3 --merge --admin", "gh pr merge 3 --auto --squash", "gh api -X PUT repos/acme/site/pulls/3/merge",
				"gh repo view acme/other", "gh pr view 2 -R acme/other", "gh issue list -R acme/other", "gh pr comment 2 -R acme/other --body hi",
				"gh pr create -R acme/upstream --head agent/fix --title a --body b", "gh pr create --head other:main --title a --body b",
				"gh issue list --search repo:acme/other", "gh search issues change", "gh api repositories/3/labels", "gh api repos/acme/other/tarball/main",
			} {
				want.Has(t, p.fails(command), "403")
			}
			const site = "https://github.com/acme/site"
			want.Equal(t, g.api.Changes(), []string{"open " + site, "comment " + site + "/pull/3", "comment " + site + "/pull/1"})
		})
	}
}

// Each of these reads or changes acme/other or acme/upstream, or merges.
func queriesThatLeaveTheRepository() []string {
	const site, hop = `repository(owner:"acme",name:"site")`, `repository(name:"other"){description}`
	comment := func(id string) string { return `addComment(input:{subjectId:"` + id + `",body:"hi"}){__typename}` }
	open := func(id, more string) string {
		return `mutation{createPullRequest(input:{repositoryId:"` + id + `",baseRefName:"main",title:"a",` + more + `}){pullRequest{url}}}`
	}
	ownRepo, ownPull := fixture.GitHubID("acme/site", 0), fixture.GitHubID("acme/site", 2)
	otherRepo, otherPull := fixture.GitHubID("acme/other", 0), fixture.GitHubID("acme/other", 2)
	return []string{
		`{repository(owner:"acme",name:"other"){description}}`,
		`{` + site + `{id} b:repository(owner:"acme",name:"other"){description}}`,
		`{` + site + `{owner{` + hop + `}}}`,
		`{` + site + `{owner{login:` + hop + `}}}`,
		`{` + site + `{owner{...F}}} fragment F on RepositoryOwner{` + hop + `}`,
		`{` + site + `{owner{...on Organization{repository(name:"other")@include(if:true){description}}}}}`,
		`{` + site + `{owner{repositories(first:9){nodes{name}}}}}`,
		`{` + site + `{parent{issue(number:1){title}}}}`,
		`{` + site + `{parent{parent{description}}}}`,
		`{` + site + `{forks(first:9){nodes{description}}}}`,
		`{` + site + `{issue(number:1){author{...on User{` + hop + `}}}}}`,
		`{` + site + `{issue(number:1){timelineItems(first:9){nodes{...on CrossReferencedEvent{source{...on Issue{body}}}}}}}}`,
		`{` + site + `{pullRequest(number:2){headRepository{issues(first:9){nodes{title}}}}}}`,
		`{` + site + `{pullRequest(number:2){headRepositoryOwner{` + hop + `}}}}`,
		`{` + site + `{pullRequest(number:2){closingIssuesReferences(first:9){nodes{title}}}}}`,
		`query($n:String="other"){repository(owner:"acme",name:$n){description}}`,
		`query($name:String="site"){repository(owner:"acme",name:$name){description}}`,
		`{...F} fragment F on Query{repository(owner:"acme",name:"other"){description}}`,
		`{viewer{` + hop + `}}`,
		`{organization(login:"acme"){` + hop + `}}`,
		`{relay{repository(owner:"acme",name:"other"){description}}}`,
		`{resource(url:"https://github.com/acme/other"){...on Repository{description}}}`,
		`{node(id:"` + otherPull + `"){...on PullRequest{title}}}`,
		`{node(id:"` + ownRepo + `"){...on Repository{owner{` + hop + `}}}}`,
		`{nodes(ids:["` + ownPull + `","` + otherPull + `"]){...on PullRequest{title}}}`,
		`{search(type:ISSUE,first:9,query:"repo:acme/other"){nodes{...on Issue{title}}}}`,
		`{search(type:ISSUE,first:9,query:"repo:acme/site OR change"){nodes{...on Issue{title}}}}`,
		`{search(type:REPOSITORY,first:9,query:"repo:acme/site"){issueCount}}`,
		`mutation{` + comment(otherPull) + `}`,
		`mutation{a:` + comment(ownPull) + ` b:` + comment(otherPull) + `}`,
		`mutation{addComment(input:{subjectId:"` + otherPull + `",body:"` + ownPull + `"}){__typename}}`,
		`mutation{addComment(input:{subjectId:"` + ownPull + `",body:"hi"}){subject{...on PullRequest{repository{owner{` + hop + `}}}}}}`,
		open(otherRepo, `headRefName:"agent/old"`),
		open(fixture.GitHubID("acme/upstream", 0), `headRefName:"agent/old"`),
		open(ownRepo, `headRefName:"main",headRepositoryId:"`+otherRepo+`"`),
		open(ownRepo, `headRefName:"other:main"`),
		`mutation{mergePullRequest(input:{pullRequestId:"` + ownPull + `"}){__typename}}`,
		`mutation{addComment:enablePullRequestAutoMerge(input:{pullRequestId:"` + ownPull + `"}){__typename}}`,
	}
}

func TestPinnedGhReachesNoOtherRepositoryByAnyQuery(t *testing.T) {
	g := hostWorld(t).withGitHub()
	p := g.shell("", "gh")
	ask := func(query string) string { return "gh api graphql -f name=other -f query='" + query + "'" }
	// The sandbox gets its own ids, that of the parent, and another's in text that it wrote itself.
	other := fixture.GitHubID("acme/other", 2)
	p.succeeds("gh pr comment 2 -R acme/site --body " + other)
	p.succeeds(ask(`{repository(owner:"acme",name:"site"){id parent{id} pullRequest(number:2){comments(first:1){nodes{id:body}}}}}`), `"id":"`+other)
	p.succeeds(ask(`{node(id:"`+fixture.GitHubID("acme/site", 2)+`"){...on PullRequest{title}}}`), "A change to acme/site")
	for _, query := range queriesThatLeaveTheRepository() {
		// A query that GitHub itself would reject proves nothing.
		if _, errs := gqlparser.LoadQueryWithRules(gitHubSchema(), query, nil); errs != nil {
			t.Errorf("%s is not valid: %v", query, errs)
		}
		if got := p.fails(ask(query)); !strings.Contains(got, "403") {
			t.Errorf("%s gave %s", query, got)
		}
	}
	batch := fixture.Must(json.Marshal([]map[string]string{{"query": "{viewer{login}}"}, {"query": queriesThatLeaveTheRepository()[0]}}))
	want.Has(t, p.fails("echo '"+string(batch)+"' | gh api graphql --input -"), "403")
	want.Equal(t, g.api.Changes(), []string{"comment https://github.com/acme/site/pull/2"})
}

func TestPinnedGitBringsLFSFilesAndSubmodules(t *testing.T) {
	g := hostWorld(t).withGitHub()
	g.write("fetch.rego", "package postern.http\nimport data.postern.lib.github\nallow if github.fetch(\"acme/site\")\nallow if github.fetch(\"acme/theme\")")
	writer := g.shell("--policy fetch.rego --on-alert kill", "gh")
	writer.succeeds(`git lfs install; git clone -q ssh://git@github.com/acme/site.git; cd site; git switch -qc agent/art
		git lfs track '*.bin'; echo a large file >art.bin; git submodule -q add git@github.com:acme/theme.git
		git add .; git commit -qm art; git push -q origin agent/art`)
	want.Lacks(t, writer.stderr.String(), "refused")
	want.Has(t, writer.fails("cd site; git push origin HEAD:main"), "403")
	want.Has(t, writer.fails("cd site; git submodule add git@github.com:acme/other.git"), "403")
	want.Equal(t, g.git.Branches("acme/site"), []string{"agent/art:art", "agent/old:first", "main:first"})

	g.write("github.rego", "package postern.http\n")
	reader := g.shell("--policy fetch.rego", "gh")
	reader.succeeds(`git lfs install; git clone -q --recurse-submodules -b agent/art git@github.com:acme/site.git copy; cat copy/art.bin copy/theme/README`,
		"a large file\nthis is acme/theme")
	want.Lacks(t, reader.stderr.String(), "refused")
	reader.fails("cd copy; echo more >art.bin; git commit -qam more; git lfs push origin agent/art")
	stored := 0
	for range g.lfs.Objects.Range {
		stored++
	}
	want.Equal(t, stored, 1)
}
