//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"postern/audit"
	"postern/test/fixture"
	"postern/test/want"
)

var listensAt = regexp.MustCompile(`listens at (\S+)`)

// hammer sends numbered requests through a proxy until one fails.
func hammer(p *process, prefix string) {
	transport := &http.Transport{Proxy: http.ProxyURL(fixture.Must(url.Parse(listensAt.FindStringSubmatch(p.stderr.String())[1])))}
	defer transport.CloseIdleConnections()
	var group sync.WaitGroup
	for worker := range 4 {
		group.Go(func() {
			for i := range 100_000 {
				response, err := transport.RoundTrip(fixture.Must(http.NewRequest(http.MethodGet, fmt.Sprintf("http://a.example/%s-%d-%d", prefix, worker, i), nil)))
				if err != nil {
					return
				}
				_, _ = io.Copy(io.Discard, response.Body)
				response.Body.Close()
				if response.StatusCode != http.StatusOK {
					return
				}
			}
		})
	}
	group.Wait()
}

func (w *world) expectAllRecorded(origin *fixture.Origin) {
	w.t.Helper()
	recorded := map[string]bool{}
	for _, r := range w.records(audit.KindHTTP) {
		recorded[r.Target().RawPath] = r.Decision == audit.Allow
	}
	for _, request := range origin.Seen() {
		if !recorded[request.URI] {
			w.t.Fatalf("the origin saw %s, which has no record", request.URI)
		}
	}
}

func TestAHundredKillsLoseNoRecord(t *testing.T) {
	w := hostWorld(t)
	var left, victim atomic.Int64
	origin := w.http("a.example", func(http.ResponseWriter, *http.Request) {
		if left.Add(-1) == 0 {
			_ = syscall.Kill(int(victim.Load()), syscall.SIGKILL)
		}
	})
	for round := range 100 {
		p := w.startProxy("--allow a.example" + map[bool]string{true: " --audit-sync"}[round%10 == 0])
		victim.Store(int64(p.Process.Pid))
		left.Store(int64(5 + round))
		hammer(p, fmt.Sprint(round))
		want.Equal(t, p.wait(), -1)
	}
	w.expectAllRecorded(origin)
	w.expect(w.postern("audit", "verify"), 3)
	w.expect(w.postern("audit", "show", "--sent-to", "b.example"), 0, "unknown")
}

func TestAFullDiskRefusesAndLosesNoRecord(t *testing.T) {
	w := hostWorld(t)
	origin := w.http("a.example", fixture.OK)
	disk := t.TempDir()
	p := &process{t: t, Cmd: exec.Command("unshare", append([]string{"-m", "sh", "-ec", `mount -t tmpfs -o size=256k tmpfs "$0"; exec "$@"`, disk,
		postern, "proxy", "--listen", "127.0.0.1:0", "--allow", "a.example", "--audit", disk}, w.network...)...)}
	p.Env, p.Stderr = w.env, &p.stderr
	want.NoError(t, p.Start())
	defer p.wait()
	defer p.Process.Kill() //nolint:errcheck // The test is over.
	p.awaitStderr("listens at")
	hammer(p, "full")
	p.awaitStderr("no space left")
	w.audit = filepath.Join(fmt.Sprint("/proc/", p.Process.Pid, "/root"), disk)
	want.Equal(t, len(origin.Seen()) > 50, true)
	w.expectAllRecorded(origin)
}

func TestADeadCollectorDelaysNothingAndGetsWhatItMissed(t *testing.T) {
	w := hostWorld(t)
	w.http("a.example", fixture.OK)
	var up atomic.Bool
	var mu sync.Mutex
	received := map[string]bool{}
	collector := fixture.NewOrigin(t, nil, func(_ http.ResponseWriter, r *http.Request) {
		var export struct {
			ResourceLogs []struct {
				ScopeLogs []struct {
					LogRecords []struct{ Body struct{ StringValue string } }
				}
			}
		}
		err := json.NewDecoder(r.Body).Decode(&export)
		if !up.Load() || err != nil || r.URL.Path != "/v1/logs" {
			<-r.Context().Done()
			return
		}
		mu.Lock()
		defer mu.Unlock()
		for _, record := range export.ResourceLogs[0].ScopeLogs[0].LogRecords {
			received[record.Body.StringValue] = true
		}
	})
	flags := "--allow a.example --otlp http://" + collector.Addr.String()
	w.expect(w.run(flags, "sleep 1; curl -s a.example"), 0, "ok\n", "collector is behind")
	up.Store(true)
	w.expect(w.run(flags, "curl -s a.example"), 0)
	stored := map[string]bool{}
	for line := range strings.Lines(w.postern("audit", "export").stdout) {
		stored[strings.TrimSpace(line)] = true
	}
	mu.Lock()
	defer mu.Unlock()
	want.Equal(t, received, stored)
	w.expect(w.postern("audit", "verify"), 0)
}

func TestVerifyGivesEachOfItsAnswers(t *testing.T) {
	w := hostWorld(t)
	w.http("a.example", fixture.OK)
	w.run("--allow a.example --audit log --label team=red", "curl -s a.example b.example")
	w.expect(w.sh("cp -r log old"), 0)
	w.run("--audit log --label team=blue", "true")
	w.write("key.pem", w.postern("audit", "key").stdout)
	w.write("head", w.postern("audit", "head", "log").stdout)
	w.expect(w.postern("audit", "verify", "log", "--head", "head"), 0, "2 streams")
	w.expect(w.postern("audit", "verify", "old"), 0)
	w.expect(w.postern("audit", "verify", "old", "--head", "head"), 1)
	w.expect(w.postern("audit", "verify", "absent"), 2)
	w.expect(w.postern("audit", "show", "log", "--sent-to", "A.example"), 0, "yes: 1 request", "3 B in", "policy  sha256:")
	w.expect(w.postern("audit", "show", "log", "--sent-to", "b.example"), 0, "no: 0 requests", "1 refused")
	w.expect(w.postern("audit", "show", "log", "--summary", "--label", "team=red"), 0, "label team=red", "1 allowed, 1 refused, 1 out of scope")
	want.Equal(t, strings.Count(w.postern("audit", "show", "log", "--decision", "deny", "--host", "*.example", "--since", "1h").stdout, "\n"), 1)

	own := w.env
	w.env = append(os.Environ(), "XDG_STATE_HOME="+t.TempDir())
	w.expect(w.postern("audit", "verify", "log"), 4, "--key")
	w.expect(w.postern("audit", "verify", "log", "--key", "key.pem"), 0)
	w.write("other.pem", w.postern("audit", "key").stdout)
	w.expect(w.postern("audit", "verify", "log", "--key", "other.pem"), 1)

	w.env = own
	w.expect(w.sh(`cp -r log edited; sed -i 's/"deny"/"allow"/' edited/*.jsonl`), 0)
	w.expect(w.postern("audit", "verify", "edited"), 1, ".jsonl", "record")
	w.expect(w.postern("audit", "prune", "log", "--older-than", "0s"), 0, "removed")
	w.expect(w.postern("audit", "verify", "log", "--head", "head"), 0, "2 pruned")
	w.expect(w.postern("audit", "show", "log", "--sent-to", "a.example"), 0, "unknown")
}

func TestFollowShowsRecordsAsTheyAreWritten(t *testing.T) {
	w := hostWorld(t)
	sh := w.shell("")
	follower := w.start("audit", "show", "--follow", "--decision", "deny")
	sh.do("code later.example")
	want.Has(t, fixture.Must(follower.stdout.ReadString('\n')), "GET http://later.example/")
}
