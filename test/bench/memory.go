//go:build linux

package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"postern/audit"
	"postern/policy"
	"postern/test/fixture"
	"postern/test/rig"
)

func (b bench) largeBodies() {
	defer b.serveTools(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		for chunk, i := []byte(noise(1_000_000)), 0; i < 2000 && r.Method == http.MethodGet; i++ {
			_, _ = w.Write(chunk)
		}
	}))()
	header("With a credential, so scrubbed", "Rise of the gateway's peak memory in MB")
	for _, c := range [][3]string{
		{"A 2 GB download", "curl -w %{size_download}", "2000000000"},
		{"A 100 MB upload", "truncate -s 100MB upload; curl -T upload -w %{size_upload}", "100000000"},
	} {
		const address = "127.0.0.1:4100"
		d, ca := b.proxy(toolsFlags+" --secret TOKEN@"+toolsHost+":8443", address)
		before := rig.Megabytes(d.Process.Pid, "status", "VmRSS")
		if moved := b.Output("sh", "-ec", c[1]+" -sSf -o /dev/null --noproxy '' -x "+address+" --cacert "+ca+" "+toolsURL); moved != c[2] {
			b.Fatal("curl moved ", moved)
		}
		row(c[0], figure(rig.Megabytes(d.Process.Pid, "status", "VmHWM")-before))
		d.Stop(syscall.SIGKILL)
		os.Remove(ca)
	}
}

// writeLog makes ten streams of decisions and results, under the coding-agent example.
func (b bench) writeLog(records int) (dir string) {
	dir = b.TempDir()
	p := fixture.Must(policy.Load(context.Background(), policy.Sources{Paths: []string{examplePolicy}}))
	for sandbox := range 10 {
		stream := fixture.Must(audit.Create(audit.Options{Dir: dir, Sandbox: fmt.Sprint("s", sandbox), KeyFile: b.Path("state/postern/audit.key")}))
		b.Check(stream.StorePolicy(p.Digest(), p.Archive()))
		b.Check(stream.Write(&audit.Record{Kind: audit.KindStart, Policy: p.Digest()}))
		for i := range records / 20 {
			path := smallPath + strconv.Itoa(i)
			decision := audit.Record{Kind: audit.KindHTTP, Policy: p.Digest(), Decision: audit.Allow, Verdict: audit.Allow, By: audit.ByPolicy, Input: policy.Recorded(policy.HTTP, &policy.Input{
				Host: host, Port: 443, Scheme: "https", Origin: "https://" + host, Method: "GET", Path: path, RawPath: path, Segments: strings.Split(path[1:], "/"),
				Headers: map[string][]string{"accept": {"*/*"}, "user-agent": {"load/1"}},
			}, p)}
			b.Check(stream.Write(&decision))
			b.Check(stream.Write(&audit.Record{Kind: audit.KindResult, ID: decision.ID, Status: 200, BytesIn: smallSize, ResponseSHA256: fmt.Sprintf("%064x", i)}))
		}
		b.Check(stream.Close())
	}
	return dir
}

func (b bench) largeLogs() {
	header("Records", "`audit show`", "`audit verify`", "The console, until it shows the log as intact")
	for _, records := range []int{100_000, 1_000_000} {
		dir, cells := b.writeLog(records), []string{figure(float64(records))}
		for _, command := range []string{"show", "verify", "ui"} {
			cmd := b.Command(b.Postern, "audit", command, dir)
			var printed io.Reader
			if command == "ui" {
				printed = fixture.Must(cmd.StdoutPipe())
			}
			b.Check(cmd.Start())
			peak := watchPeak(cmd.Process.Pid)
			took := milliseconds(func() {
				if command != "ui" {
					b.Check(cmd.Wait())
					return
				}
				b.openConsole(strings.TrimSpace(fixture.Must(bufio.NewReader(printed).ReadString('\n'))))
				b.Check(cmd.Process.Kill())
				_ = cmd.Wait()
			})
			cells = append(cells, fmt.Sprintf("%s s, %.0f MB", figure(took/1000), <-peak))
		}
		row(cells...)
		os.RemoveAll(dir)
	}
}

// openConsole returns once the page says that the log is intact.
func (b bench) openConsole(url string) {
	fixture.Eventually(b, "a verified log", func() bool {
		response, err := http.Get(url)
		b.Check(err)
		defer response.Body.Close()
		return strings.Contains(string(fixture.Must(io.ReadAll(response.Body))), "intact")
	})
}

// watchPeak sends a process's peak memory once it has ended. Its rusage would count this process's too.
func watchPeak(pid int) <-chan float64 {
	result := make(chan float64)
	go func() {
		peak := 0.0
		for now := 1.0; now > 0; time.Sleep(10 * time.Millisecond) {
			now = rig.Megabytes(pid, "status", "VmHWM")
			peak = max(peak, now)
		}
		result <- peak
	}()
	return result
}
