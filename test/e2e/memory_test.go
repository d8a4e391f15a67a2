//go:build linux

package e2e

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"postern/audit"
	"postern/test/fixture"
	"postern/test/hostile"
	"postern/test/rig"
	"postern/test/want"
)

// `make containment` runs these too. In each, a guest tries to make the host pay for it.

var (
	seeds           = flag.Int("seeds", hostile.Kinds(), "how many generated cases to send")
	generatedEffort = flag.Duration("effort", time.Second, "how much of Postern's processor time a generated case gets after its memory has stopped rising")
)

const (
	// allowedRise is the most megabytes by which one sandbox may raise the peak of Postern's memory.
	allowedRise = 256
	// fatalRise is where a test ends Postern, so that a failure does not take the machine with it.
	fatalRise   = 4 * allowedRise
	knownEffort = 4 * time.Second
)

// hostileFlags starts the origins, and returns the flags of a setup.
func (w *world) hostileFlags(setup hostile.Setup) (*hostile.Origins, string) {
	origins := hostile.StartOrigins(w.t, w.ca)
	hostile.Policies().Write(w.t, w.dir)
	return origins, "--config " + w.write("hostile.yaml", origins.Config(setup))
}

// progress tells when a case has done its worst. It goes by bytes and processor time, so that a busy machine does not
// make the case milder.
type progress struct {
	pid int
	// effort is how much of Postern's processor time the case gets after its memory has stopped rising.
	effort time.Duration
	// stalls counts the looks in a row that found Postern idle and no byte moved.
	stalls int
	moved  int64
	// peak is in megabytes, and peakAt is Postern's processor time when that last grew much.
	peak   float64
	peakAt time.Duration
}

func (p *progress) note(idle bool, moved int64) {
	p.stalls++
	if !idle || moved != p.moved {
		p.stalls = 0
	}
	p.moved = moved
	if peak := rig.Megabytes(p.pid, "status", "VmHWM"); peak > p.peak+8 {
		p.peak = peak
		p.peakAt = rig.CPUTime(p.pid)
	}
}

func (p *progress) hasEnded() bool { return p.stalls >= 2 || rig.CPUTime(p.pid)-p.peakAt > p.effort }

// withstand has program send a case, and checks Postern's memory and that the sandbox still works.
func (w *world) withstand(c hostile.Case, flags, program string, effort time.Duration) {
	t := w.t
	t.Log(c)
	origins, setupFlags := w.hostileFlags(c.Setup)
	if dir := os.Getenv("POSTERN_TEST_PROFILES"); dir != "" {
		w.env = append(w.env, "POSTERN_PROFILE="+filepath.Join(dir, c.Name))
	}
	p := w.start(w.runArgs(strings.Fields(flags+" "+setupFlags), hostile.Args(program, c)...)...)
	driver := hostile.NewDriver(p.stdin, p.stdout)
	order := func(order hostile.Order) hostile.Report {
		t.Helper()
		report, err := driver.Do(order)
		if err != nil {
			said := p.stderr.String()
			t.Fatalf("%v\n%s", err, said[max(0, len(said)-2000):])
		}
		return report
	}
	order(hostile.Ask)
	watch := rig.WatchMemory(p.Process, fatalRise)
	defer func() {
		rise := watch.Stop()
		t.Logf("the peak rose by %.0f MB", rise)
		if rise > allowedRise {
			t.Errorf("that is more than %d MB", allowedRise)
		}
	}()
	began, deadline := rig.CPUTime(p.Process.Pid), time.Now().Add(2*time.Minute)
	progress := progress{pid: p.Process.Pid, effort: effort}
	report := order(hostile.Send)
	for over := false; !over && time.Now().Before(deadline); {
		idle := rig.IsIdle(p.Process.Pid)
		report = order(hostile.Look)
		progress.note(idle, report.BytesSent+report.BytesReceived+origins.BytesMoved())
		over = progress.hasEnded() && c.Check(report, origins.Arrivals.Load()) == nil
	}
	t.Logf("%d requests reached an origin, and the guest saw %+v", origins.Arrivals.Load(), report)
	want.NoError(t, c.Check(report, origins.Arrivals.Load()))
	order(hostile.Stop)
	order(hostile.Ask)
	t.Logf("Postern used %v of processor time", rig.CPUTime(p.Process.Pid)-began)
	watch.Stop()
	want.Equal(t, p.end(), 0)
}

var self = fixture.Must(os.Executable())

func TestContainmentMemoryUnderKnownInputs(t *testing.T) {
	t.Parallel()
	for _, c := range hostile.Known() {
		t.Run(c.Name, func(t *testing.T) { hostWorld(t).withstand(c, "", self, knownEffort) })
	}
}

func TestContainmentMemoryUnderGeneratedInputs(t *testing.T) {
	t.Parallel()
	for seed := range *seeds {
		c := hostile.Generate(seed)
		t.Run(c.Name, func(t *testing.T) { hostWorld(t).withstand(c, "", self, *generatedEffort) })
	}
}

func TestContainmentMemoryFromARealGuest(t *testing.T) {
	w := guestWorld(t)
	want.NoError(t, os.Mkdir(filepath.Join(w.dir, "work"), 0o755))
	want.NoError(t, os.WriteFile(filepath.Join(w.dir, "work/guest"), fixture.Must(os.ReadFile(self)), 0o755))
	w.withstand(hostile.Find("brotli-windows-in-responses"), "--workspace work", "./guest", knownEffort)
}

func TestContainmentRecordsAreNoLargerThanTheRequest(t *testing.T) {
	w := hostWorld(t)
	w.expect(w.run("", "curl -s -o /dev/null -w %{http_code} --path-as-is 'http://a.example"+hostile.AmbiguousPath+"'"), 0, "4")
	records := w.records(audit.KindHTTP)
	want.Equal(t, len(records), 1)
	want.Equal(t, records[0].Decision, audit.Deny)
	// An input has the path three times: as it was sent, in segments, and with those joined.
	if size := len(fixture.Must(json.Marshal(records[0]))); size > 5*len(hostile.AmbiguousPath) {
		t.Errorf("a path of %d bytes has a record of %d", len(hostile.AmbiguousPath), size)
	}
}

func TestContainmentAnUploadUnderABudgetCostsLinearTime(t *testing.T) {
	w := hostWorld(t)
	_, flags := w.hostileFlags(hostile.Budgeted)
	sh := w.shell(flags)
	const total = 32_000_000
	cost := func(size int) time.Duration {
		file := w.write("call.json", string(fixture.Conversation(size)))
		before := rig.CPUTime(sh.Process.Pid)
		answers := sh.do(fmt.Sprintf("curl -s --json @%s 'https://%s/v1/messages?[1-%d]'", file, hostile.OrdinaryHost, total/size))
		want.Equal(t, strings.Count(answers, "event: message_stop"), total/size)
		return rig.CPUTime(sh.Process.Pid) - before
	}
	small, large := cost(250_000), cost(4_000_000)
	t.Logf("the same bytes take %v of processor time in small calls, and %v in large ones", small, large)
	if large > 3*small {
		t.Error("the cost of a call grows faster than its size")
	}
}

func TestContainmentAFullLogLeavesTheWayOutOpen(t *testing.T) {
	w := hostWorld(t)
	origin := w.http("a.example", fixture.OK)
	flags := "--allow a.example --config " + w.write("c.yaml", "limits: {log_size: 64K}")
	got := w.run(flags, "curl -s 'a.example/[1-300]' | tail -20 || true; curl -s postern.internal/give-up -d 'the log is full'; sleep 5")
	w.expect(got, 123, "log_size")
	if passed := len(origin.Seen()); passed == 0 || passed == 300 {
		t.Errorf("%d of 300 requests passed", passed)
	}
	want.Equal(t, w.records(audit.KindEnd)[0].Reasons, []string{"the log is full"})
	want.Has(t, w.log(), "postern.internal/give-up")
	w.expect(w.postern("audit", "verify"), 0, "intact")
}
