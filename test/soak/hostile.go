//go:build linux

package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"postern/internal/server/client"
	"postern/internal/server/e2b"
	"postern/test/fixture"
	"postern/test/hostile"
	"postern/test/rig"
)

const (
	hostileSandboxes = 20
	// totalMemory is a fifth of what their own limits add up to, so it is the total that holds them.
	totalMemory = 512 << 20
	heldMetric  = "postern_memory_held_bytes"
)

// serveSetups starts a server with a profile for each setup. Its base profile reaches only the calm origin.
func (s *soak) serveSetups() (rig.Server, *hostile.Origins) {
	origins := hostile.StartOrigins(s, s.CA)
	config := fmt.Sprintf("vmm: none\nupstream_ca: ca.pem\nallow: [%s]\nservice: [\"%[1]s:443=%s\"]\nlimits: {total_memory: %dB}\nprofiles:\n",
		calmHost, calmAddress, totalMemory)
	for _, setup := range hostile.Setups {
		config += fmt.Sprintf("  %s: %s\n", setup, origins.Config(setup))
	}
	hostile.Policies().Write(s, s.Dir)
	fixture.Files{"hostile.yaml": config}.Write(s, s.Dir)
	return s.Serve("--config hostile.yaml --audit hostile-audit"), origins
}

// An attacker is a sandbox that plays one hostile case.
type attacker struct {
	hostile.Driver
	hostile.Case
	guest client.Guest
}

// A processInput writes to the input of a process in a sandbox.
type processInput struct {
	guest client.Guest
	pid   int
}

func (in processInput) Write(p []byte) (int, error) {
	var call e2b.Call
	call.Process.PID = in.pid
	call.Input.Stdin = p
	return len(p), in.guest.Tell(context.Background(), "SendInput", call)
}

// lowPriority keeps twenty guests' own work from crowding a small machine, so that what a neighbour feels is the
// server's. Each command has a session of its own, and the kernel may share the processors among sessions first.
const lowPriority = `[ ! -e /proc/self/autogroup ] || echo 19 >/proc/self/autogroup; GOMAXPROCS=1 exec nice -n 19 "$@"`

// startAttacker returns once the guest has made an ordinary request.
func (s *soak) startAttacker(server rig.Server, c hostile.Case) attacker {
	guest := server.CreateFrom(string(c.Setup))
	start := e2b.Start{Process: e2b.Config{Cmd: "sh", Args: append([]string{"-c", lowPriority, "sh"}, hostile.Args(s.Self, c)...)}}
	output, printed := io.Pipe()
	started := make(chan int, 1)
	go func() {
		defer close(started)
		_, err := guest.Run(context.Background(), start, printed, os.Stderr, func(pid int) { started <- pid })
		printed.CloseWithError(err)
	}()
	a := attacker{Driver: hostile.NewDriver(processInput{guest, <-started}, output), Case: c, guest: guest}
	s.order(a, hostile.Ask)
	return a
}

func (s *soak) order(a attacker, order hostile.Order) hostile.Report {
	report, err := a.Do(order)
	if err != nil {
		s.Fatal(a.Case, ": ", err)
	}
	return report
}

// casesOf returns the known cases, and generated ones that are new in each round.
func casesOf(round int) []hostile.Case {
	cases := hostile.Known()
	for seed := round * (hostileSandboxes - len(cases)); len(cases) < hostileSandboxes; seed++ {
		cases = append(cases, hostile.Generate(seed))
	}
	return cases
}

// hostileNeighbours has twenty sandboxes try at once to take a server's memory.
func (s *soak) hostileNeighbours() {
	server, origins := s.serveSetups()
	defer server.Stop(syscall.SIGTERM)
	quiet := server.Create()
	// A sandbox of another server feels only the machine, which the guests and their origins share.
	other := s.Serve("--config hostile.yaml --audit other-audit")
	defer other.Stop(syscall.SIGTERM)
	control := other.Create()
	defer other.Kill(control)
	const total = totalMemory / 1e6
	watch := rig.WatchMemory(server.Process, 4*total)
	var usual, beside, apart []float64
	mostHeld, served := 0.0, 0
	for round := range *hostileRounds {
		var attackers []attacker
		for _, c := range casesOf(round) {
			attackers = append(attackers, s.startAttacker(server, c))
		}
		usual = append(usual, s.quietP99(quiet, *length/6))
		attack, stop := context.WithCancel(context.Background())
		var running sync.WaitGroup
		for _, a := range attackers {
			running.Go(func() { s.sendAgainAndAgain(attack, a) })
		}
		running.Go(func() {
			for ; attack.Err() == nil; time.Sleep(time.Second) {
				mostHeld = max(mostHeld, server.Metric(heldMetric)/1e6)
			}
		})
		running.Go(func() { apart = append(apart, s.quietP99(control, *length/2)) })
		beside = append(beside, s.quietP99(quiet, *length/2))
		stop()
		running.Wait()
		served += s.countServed(server, attackers)
		fmt.Printf("round %d: the quiet sandbox's 99th percentile is %.1f ms, and %.1f ms beside %d hostile ones (%.1f ms in another server); the server's peak is %.0f MB\n",
			round+1, usual[round], beside[round], len(attackers), apart[round], rig.Megabytes(server.Process.Pid, "status", "VmHWM"))
	}
	rise := watch.Stop()
	s.report(rise <= total, "the server's peak memory rose by %.0f MB, and limits.total_memory is %.0f MB", rise, total)
	s.report(mostHeld <= total && mostHeld > total/4 && origins.Arrivals.Load() > 0,
		"the sandboxes held up to %.0f MB of it, and %d of their requests reached an origin", mostHeld, origins.Arrivals.Load())
	s.report(served == *hostileRounds*hostileSandboxes, "%d of %d hostile sandboxes then served an ordinary request", served, *hostileRounds*hostileSandboxes)
	ratio := rig.Percentile(beside, 50) / rig.Percentile(usual, 50)
	s.report(ratio <= 5, "beside them, the quiet sandbox's 99th percentile is %.1f times its usual one, in the median round", ratio)
	server.Kill(quiet)
	left := server.Metric(heldMetric)
	s.report(left == 0, "%.0f bytes are still held after every sandbox has ended", left)
}

func (s *soak) sendAgainAndAgain(ctx context.Context, a attacker) {
	for ctx.Err() == nil {
		s.order(a, hostile.Send)
		select {
		case <-ctx.Done():
		case <-time.After(10 * time.Second):
		}
		s.order(a, hostile.Stop)
	}
}

// countServed has each attacker make an ordinary request, and then ends it.
func (s *soak) countServed(server rig.Server, attackers []attacker) (served int) {
	for _, a := range attackers {
		report, err := a.Do(hostile.Ask)
		if err == nil && report.BytesSent > 0 {
			served++
		} else {
			fmt.Printf("%v: it sent %d bytes, and then: %v\n", a.Case, report.BytesSent, err)
		}
	}
	for _, a := range attackers {
		server.Kill(a.guest)
	}
	return served
}

// reloadBesideHeldCalls revokes a host while one guest holds many judged requests, each of which must be judged again.
func (s *soak) reloadBesideHeldCalls() {
	server, origins := s.serveSetups()
	defer server.Stop(syscall.SIGTERM)
	held := hostile.HeldModelCalls()
	// Some neighbours are older than that guest and some younger, in case the server takes them in order.
	var neighbours []client.Guest
	var holder attacker
	for i := range 8 {
		if i == 4 {
			holder = s.startAttacker(server, held)
		}
		neighbours = append(neighbours, server.CreateFrom(string(held.Setup)))
	}
	file := held.Setup.PolicyFile()
	open := hostile.Policies()[file]
	revoked := open + fmt.Sprintf("deny contains `revoked` if input.host == %q\n", hostile.OrdinaryHost)
	slowest := func() (took time.Duration) {
		for range 3 {
			took = max(took, s.reload(server, neighbours, fixture.Files{file: revoked}, http.StatusForbidden))
			took = max(took, s.reload(server, neighbours, fixture.Files{file: open}, http.StatusOK))
		}
		return took.Round(time.Millisecond)
	}
	usual := slowest()
	s.order(holder, hostile.Send)
	fixture.Eventually(s, "all the held calls at their origin", func() bool { return origins.Arrivals.Load() == hostile.HeldCalls })
	beside := slowest()
	report := s.order(holder, hostile.Look)
	s.report(beside <= usual+250*time.Millisecond && report.Errors+report.Answers() == 0,
		"SIGHUP reaches every neighbour within %v, and within %v while a guest holds %d judged requests, of which %d ended",
		usual, beside, hostile.HeldCalls, report.Errors+report.Answers())
}

// reload returns how long a new policy takes to reach all the guests, each of which must then get status.
func (s *soak) reload(server rig.Server, guests []client.Guest, policy fixture.Files, status int) time.Duration {
	old := server.Policy(guests[0])
	policy.Write(s, s.Dir)
	began := time.Now()
	s.Check(server.Process.Signal(syscall.SIGHUP))
	for _, guest := range guests {
		fixture.Eventually(s, "a reload", func() bool { return server.Policy(guest) != old })
	}
	took := time.Since(began)
	for _, guest := range guests {
		got := rig.In(guest, "curl", "-s", "-o", "/dev/null", "-w", "%{http_code}", "https://"+hostile.OrdinaryHost+"/")
		if strings.TrimSpace(got) != fmt.Sprint(status) {
			s.Fatal("after a reload, a neighbour got ", got, " and not ", status)
		}
	}
	// The next reload must not queue behind what is left of this one.
	fixture.Eventually(s, "an idle server", func() bool { return rig.IsIdle(server.Process.Pid) })
	return took
}
