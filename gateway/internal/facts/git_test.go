package facts

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"net/url"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"postern/policy"
)

func TestGitURLs(t *testing.T) {
	for request, want := range map[string]string{
		"GET /Acme/Site.git/info/refs?service=git-upload-pack": "fetch acme/site",
		"GET /acme/site/info/refs?service=git-receive-pack":    "push acme/site",
		"POST /acme/site.git/git-upload-pack":                  "fetch acme/site",
		"POST /a/b/site/.git/git-receive-pack":                 "push a/b/site",
		"POST /\u212aey/git-upload-pack":                       "fetch \u212aey",

		"GET /acme/site.git/info/refs":               "none",
		"GET /acme/site.git/objects/info/packs":      "none",
		"POST /acme/site.git/info/lfs/objects/batch": "none",
		"GET /docs/git-receive-pack":                 "none",
		"GET /":                                      "none",

		"GET /a/info/refs?service=git-upload-pack&service=git-receive-pack": "unclear push",
		"GET /a/info/refs?Service=git-upload-pack":                          "unclear fetch",
		"GET /a/info/refs?service=git-upload-pack&url=b":                    "unclear fetch",
		"POST /a/git-receive-pack?x=1":                                      "unclear push",
		"POST /a/GIT-Receive-Pack":                                          "unclear push",
		"POST /a/git-receive-pack/":                                         "unclear push",
		"POST /a/git-receive-pack.json":                                     "unclear push",
		"POST /a/issues%3f/git-upload-pack":                                 "unclear fetch",
		"PUT /a/git-receive-pack":                                           "unclear push",
	} {
		method, target, _ := strings.Cut(request, " ")
		u, _ := url.Parse(target)
		segments, got := strings.Split(u.Path, "/")[1:], "none"
		if git := Git(method, segments, u.Query()); git != nil {
			got = strings.TrimSpace(git.Operation + " " + git.Repo)
		}
		if CheckGit(method, segments, u.Query()) != nil {
			got = "unclear " + got
		}
		if got != want {
			t.Errorf("%s is %q, want %q", request, got, want)
		}
	}
}

var oldID, newID, zeroID = strings.Repeat("a", 40), strings.Repeat("B", 40), strings.Repeat("0", 40)

func packets(lines ...string) (body string) {
	for _, line := range lines {
		body += fmt.Sprintf("%04x%s", len(line)+4, line)
	}
	return body + "0000"
}

func update(ref string) string { return oldID + " " + newID + " " + ref }

func refNames(git *policy.Git) string {
	var names []string
	for _, ref := range git.Refs {
		names = append(names, map[bool]string{true: "-"}[ref.Delete]+ref.Name)
	}
	return strings.Join(names, " ")
}

func signed(lines ...string) string {
	return packets(slices.Concat([]string{"push-cert\x00atomic", "certificate version 0.1\n", "\n"}, lines, []string{"push-cert-end\n"})...)
}

func TestPushCommandsAreRead(t *testing.T) {
	for body, want := range map[string]string{
		"0000": "",
		packets(update("refs/heads/a")+"\x00 report-status", oldID+" "+zeroID+" refs/tags/b\n") + "PACK": "refs/heads/a -refs/tags/b",
		packets("shallow "+oldID+"\n", update("refs/heads/é")+"\x00push-options") + packets("ci.skip"):   "refs/heads/é",
		packets(strings.Repeat("1", 64) + " " + strings.Repeat("0", 64) + " refs/heads/a"):               "-refs/heads/a",
		signed(update("refs/heads/a\n"), "-----BEGIN PGP SIGNATURE-----\n", "\n", "c2ln\n"):              "refs/heads/a",
	} {
		for encoding, sent := range map[string]string{"": body, "gzip": compress("gzip", body)} {
			got, err := read(t, post("/r/git-receive-pack"), headers("Content-Encoding", encoding), sent, policy.BodyGitRefs|policy.BodyJSON)
			if err != nil || refNames(got[0].Git) != want {
				t.Errorf("%q (%s): %v, %v", body, encoding, got, err)
			}
		}
	}
}

func TestMalformedPushIsRefused(t *testing.T) {
	for _, body := range []string{
		"", "0001", "0004", "+032", `{"hunter2":1}`,
		strings.TrimSuffix(packets(update("refs/heads/a")), "0000"),
		packets(update("refs/heads/agent/../hunter2")),
		packets(update("refs/heads//main")),
		packets(update("main")),
		packets(update("refs/heads/a\n") + update("refs/heads/main")),
		packets(update("refs/heads/a\x00\n") + update("refs/heads/main")),
		signed(update("refs/heads/agent"), "x\n"),
		signed("-----BEGIN PGP SIGNATURE-----\n", update("refs/heads/main\n")),
	} {
		if _, err := read(t, post("/r/git-receive-pack"), nil, body, policy.BodyGitRefs); err == nil {
			t.Errorf("%q passed", body)
		}
	}
	many := strings.Repeat(strings.TrimSuffix(packets(update("refs/heads/a")), "0000"), testLimit/80)
	if _, err := read(t, post("/r/git-receive-pack"), nil, many, policy.BodyGitRefs); !errors.Is(err, ErrTooLarge) {
		t.Errorf("too many commands gave %v", err)
	}
}

func TestGitURLHidesNoJSON(t *testing.T) {
	if _, err := read(t, post("/r/git-upload-pack"), nil, packets("command=ls-refs\n"), fromJSON); err != nil {
		t.Error(err)
	}
	_, err := read(t, post("/graphql/git-upload-pack"), asJSON, `{"query":"mutation{a}"}`, fromJSON)
	wantError(t, "JSON", err, "pkt-line")
}

func TestGitURLHidesNoOtherText(t *testing.T) {
	command := packets(update("refs/heads/a"))
	fetchV2 := "0012command=fetch\n0001" + packets("want "+oldID+"\n", "done\n")
	for _, test := range []struct {
		service, body string
		isGit         bool
	}{
		{"upload-pack", "0000", true},
		{"upload-pack", fetchV2, true},
		{"upload-pack", packets("want "+oldID+" side-band agent=git/2\n") + "0009done\n", true},
		{"upload-pack", "0000hunter2", false},
		{"upload-pack", fetchV2 + `{"a":"hunter2"}`, false},
		{"upload-pack", packets("hunter2"), false},
		{"upload-pack", packets("want a&channel=hunter2"), false},
		{"receive-pack", "0000", true},
		{"receive-pack", command + packets("ci.skip") + "PACK\x00", true},
		{"receive-pack", "0000hunter2", false},
		{"receive-pack", "0000PACK", false},
		{"receive-pack", command + "hunter2", false},
		{"receive-pack", command + packets("a") + packets("hunter2"), false},
	} {
		for encoding, sent := range map[string]string{"": test.body, "gzip": compress("gzip", test.body)} {
			_, err := read(t, post("/x/git-"+test.service), headers("Content-Encoding", encoding), sent, policy.BodyJSON)
			if (err == nil) != test.isGit {
				t.Errorf("%s %q (%s): %v", test.service, test.body, encoding, err)
			}
		}
	}
}

func TestThePackIsNeverRead(t *testing.T) {
	pack := strings.Repeat("P", 2*testLimit)
	body := strings.NewReader(packets(update("refs/heads/a")) + pack)
	_, err := NewBody(body, body.Size(), testLimit, nil).Facts(t.Context(), []*policy.Input{post("/r/git-receive-pack")}, nil, policy.BodyGitRefs)
	if err != nil || body.Len() != len(pack) {
		t.Errorf("%d bytes of the pack were read, %v", len(pack)-body.Len(), err)
	}
}

func TestRealGitPushesAreDescribed(t *testing.T) {
	program, err := exec.LookPath("git")
	if err != nil {
		t.Skip("git is not installed")
	}
	dir := t.TempDir()
	backend := &cgi.Handler{Path: program, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + dir, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=u"}}
	var mu sync.Mutex
	var pushed []string
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		in := &policy.Input{Method: r.Method, Git: Git(r.Method, strings.Split(r.URL.Path, "/")[1:], r.URL.Query())}
		body := NewBody(r.Body, r.ContentLength, testLimit, nil)
		readings, err := body.Facts(r.Context(), []*policy.Input{in}, r.Header, policy.BodyGitRefs|policy.BodyJSON)
		if err != nil || in.Git == nil || in.Git.Repo != "site" {
			t.Errorf("%s %s: %+v, %v", r.Method, r.URL, in.Git, err)
			return
		}
		mu.Lock()
		pushed = append(pushed, strings.Fields(refNames(readings[0].Git))...)
		mu.Unlock()
		r.Body = io.NopCloser(body.Replay())
		backend.ServeHTTP(w, r)
	}))
	defer server.Close()
	for _, args := range []string{
		"init -q --bare site.git", "-C site.git config receive.advertisePushOptions true",
		"init -q work", "-C work -c user.name=a -c user.email=a@a.example commit -q --allow-empty -m a",
		"-C work push -q -o note URL HEAD:refs/heads/a HEAD:refs/heads/b",
		"clone -q --depth 1 -b a URL shallow", "-C shallow push -q URL :b HEAD:refs/heads/c",
		"-c protocol.version=0 clone -q --depth 1 -b a URL old", "-C shallow fetch -q --deepen 1 -o note",
	} {
		cmd := exec.Command(program, strings.Fields(strings.ReplaceAll(args, "URL", server.URL+"/site.git"))...)
		cmd.Dir, cmd.Env = dir, []string{"HOME=" + dir, "GIT_CONFIG_NOSYSTEM=1", "PATH=" + filepath.Dir(program)}
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("git %s: %v\n%s", args, err, out)
		}
	}
	mu.Lock()
	defer mu.Unlock()
	if got := strings.Join(pushed, " "); got != "refs/heads/a refs/heads/b -refs/heads/b refs/heads/c" {
		t.Errorf("saw %s", got)
	}
}

func FuzzPush(f *testing.F) {
	f.Add(packets("shallow "+oldID, update("refs/heads/a\x00atomic")))
	f.Add(signed(update("refs/heads/a\n"), "-----BEGIN SSH SIGNATURE-----\n"))
	f.Fuzz(func(t *testing.T, body string) {
		readings, err := read(t, post("/r/git-receive-pack"), nil, body, policy.BodyGitRefs)
		if err != nil {
			return
		}
		for _, ref := range readings[0].Git.Refs {
			if !strings.Contains(body, " "+ref.Name) || strings.Contains(ref.Name, "..") {
				t.Fatalf("ref %q", ref.Name)
			}
		}
	})
}
