//go:build linux

package e2e

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"postern/audit"
	"postern/internal/stored"
	"postern/test/fixture"
	"postern/test/want"
)

const (
	secret   = "real-s3cr3t-0123456789"
	allowAll = "package postern.http\nallow := true\n"
)

// A world is a host with its own state folder, and the peers that its sandboxes may meet.
type world struct {
	t          *testing.T
	dir, audit string
	ca         *fixture.CA
	resolver   *fixture.Resolver
	env        []string
	// machine and network are flags for every sandbox.
	machine, network []string
	attributes       *syscall.SysProcAttr
}

// guestWorld boots real guests.
func guestWorld(t *testing.T) *world {
	w := hostWorld(t)
	w.machine = []string{"--vmm", "qemu", "--accel", "tcg", "--memory", "512M"}
	if os.Getenv("POSTERN_TEST_KVM") == "1" {
		w.machine = []string{"--vmm", "firecracker", "--memory", "512M"}
	}
	return w
}

// hostWorld runs the host's own programs.
func hostWorld(t *testing.T) *world {
	t.Parallel()
	w := &world{t: t, dir: t.TempDir(), ca: fixture.NewCA(), resolver: fixture.NewResolver(t), machine: []string{"--vmm", "none"}}
	state := t.TempDir()
	// Removing links to the image any other way would have the next test hash it again. TempDir reports what is left.
	t.Cleanup(func() { _ = stored.Remove(state) })
	w.audit, w.env = filepath.Join(state, "postern/audit"), append(os.Environ(), "XDG_STATE_HOME="+state, "TOKEN="+secret)
	w.network = []string{"--resolver", w.resolver.Addr.String(), "--upstream-ca", fixture.File(t, "ca.pem", string(w.ca.PEM()))}
	return w
}

func (w *world) service(name string, addr netip.AddrPort) {
	w.network = append(w.network, "--service", name+"="+addr.String())
}

func (w *world) https(host string, handler http.HandlerFunc) *fixture.Origin {
	origin := fixture.NewOrigin(w.t, w.ca.TLS(host), handler)
	w.service(host+":443", origin.Addr)
	return origin
}

func (w *world) http(host string, handler http.HandlerFunc) *fixture.Origin {
	origin := fixture.NewOrigin(w.t, nil, handler)
	w.service(host+":80", origin.Addr)
	return origin
}

func (w *world) write(name, content string) string {
	return filepath.Join(fixture.Files{name: content}.Write(w.t, w.dir), name)
}

func (w *world) command(args ...string) *exec.Cmd {
	cmd := exec.Command(postern, args...)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = w.dir, w.env, w.attributes
	return cmd
}

type result struct {
	stdout, stderr string
	status         int
}

func finish(cmd *exec.Cmd) result {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	if cmd.ProcessState == nil {
		return result{stderr: err.Error(), status: -1}
	}
	return result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

func (w *world) postern(args ...string) result { return finish(w.command(args...)) }

func (w *world) runArgs(flags []string, command ...string) []string {
	return slices.Concat([]string{"run"}, w.machine, w.network, flags, []string{"--"}, command)
}

// run runs a script, with flags that are split at spaces.
func (w *world) run(flags, script string) result {
	return w.postern(w.runArgs(strings.Fields(flags), "sh", "-ec", script)...)
}

// expect checks the status, and that stdout or stderr holds each of parts.
func (w *world) expect(r result, status int, parts ...string) {
	w.t.Helper()
	if r.status != status {
		w.t.Errorf("the status is %d, want %d\n%.3000s\n%.3000s", r.status, status, r.stdout, r.stderr)
		return
	}
	want.Has(w.t, r.stdout+r.stderr, parts...)
}

func (w *world) records(kind audit.Kind) (found []audit.Record) {
	w.t.Helper()
	for record, err := range audit.Read(w.audit) {
		want.NoError(w.t, err)
		if record.Kind == kind {
			found = append(found, record)
		}
	}
	return found
}

func (w *world) log() string { return w.postern("audit", "show").stdout }

func (w *world) awaitLog(parts ...string) {
	w.t.Helper()
	for _, part := range parts {
		fixture.Eventually(w.t, "a record with "+part, func() bool { return strings.Contains(w.log(), part) })
	}
}

type syncBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *syncBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *syncBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

// A process is postern in the background.
type process struct {
	*exec.Cmd
	t      *testing.T
	stdin  io.WriteCloser
	stdout *bufio.Reader
	stderr syncBuffer
}

func (w *world) start(args ...string) *process {
	p := &process{Cmd: w.command(args...), t: w.t}
	p.stdin, p.stdout, p.Stderr = fixture.Must(p.StdinPipe()), bufio.NewReader(fixture.Must(p.StdoutPipe())), &p.stderr
	want.NoError(w.t, p.Start())
	w.t.Cleanup(func() {
		_ = p.Process.Kill()
		p.wait()
	})
	return p
}

// shell starts a sandbox whose root shell takes one script after another.
func (w *world) shell(flags string) *process {
	w.t.Helper()
	p := w.start(w.runArgs(strings.Fields(flags), "bash")...)
	p.do(`code() { curl -s -o /dev/null -w '%{http_code} ' "$@"; }
		raw() { exec 3<>/dev/tcp/$1/80; printf "$2" >&3; cat <&3; exec 3<&-; }`)
	return p
}

// do returns all that a script prints.
func (p *process) do(script string) string {
	p.t.Helper()
	const mark = "\x1e"
	fmt.Fprintf(p.stdin, "{\n%s\n} </dev/null 2>&1; printf '%s'\n", script, mark)
	output, err := p.stdout.ReadString(mark[0])
	if err != nil {
		p.wait()
		p.t.Fatalf("the sandbox ended during %q\n%s\n%s", script, output, &p.stderr)
	}
	return strings.TrimSpace(strings.TrimSuffix(output, mark))
}

func (p *process) awaitStderr(part string) {
	p.t.Helper()
	fixture.Eventually(p.t, "a line with "+part, func() bool { return strings.Contains(p.stderr.String(), part) })
}

func (p *process) wait() int {
	_ = p.Wait()
	return p.ProcessState.ExitCode()
}

// end lets the shell exit.
func (p *process) end() int {
	p.stdin.Close()
	return p.wait()
}

// endless answers with a line, and then stays silent until the client is gone.
func endless(w http.ResponseWriter, r *http.Request) {
	fmt.Fprintln(w, "first")
	_ = http.NewResponseController(w).Flush()
	if r.URL.Path == "/stream" {
		<-r.Context().Done()
	}
}

// leftovers lists what a sandbox holds on this host: its processes, and through them its namespaces.
func leftovers(id string) (found []string) {
	for _, path := range fixture.Must(filepath.Glob("/proc/[0-9]*/cmdline")) {
		if cmdline, _ := os.ReadFile(path); bytes.Contains(cmdline, []byte(id)) {
			found = append(found, path+" "+strings.ReplaceAll(string(cmdline), "\x00", " "))
		}
	}
	for _, path := range []string{"/proc/self/mounts", "/proc/self/net/dev"} {
		for line := range strings.Lines(string(fixture.Must(os.ReadFile(path)))) {
			if strings.Contains(line, id) || strings.HasPrefix(line, "postern ") || strings.Contains(line, "tap0:") {
				found = append(found, line)
			}
		}
	}
	return found
}

func (w *world) sandboxID() string { return w.records(audit.KindStart)[0].Sandbox }

// sh runs a script on the host, with no settings but PATH.
func (w *world) sh(script string) result {
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Env = w.dir, []string{"PATH=" + os.Getenv("PATH")}
	return finish(cmd)
}

// startProxy returns once proxy.env is written.
func (w *world) startProxy(flags string) *process {
	w.t.Helper()
	p := w.start(slices.Concat(strings.Fields("proxy --listen 127.0.0.1:0 --ca-out proxy.pem --env-out proxy.env "+flags), w.network)...)
	p.awaitStderr("listens at")
	return p
}
