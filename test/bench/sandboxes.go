//go:build linux

package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"postern/internal/client"
	"postern/tap"
	"postern/test/fixture"
	"postern/test/rig"
)

const noVMM = " --vmm none"

// guest returns the flags of a real guest, and a name for it.
func guest() (flags, name string) {
	if os.Getenv("POSTERN_TEST_KVM") == "1" {
		return " --vmm firecracker --memory 256M", "Firecracker on KVM"
	}
	return " --vmm qemu --accel tcg --memory 256M", "QEMU, emulated"
}

func (b bench) fromASandbox() {
	flags, name := guest()
	lookups := rig.Load{DNS: tap.GatewayAddr.String() + ":53", Connections: 1}
	all := append(slices.Clone(works), work{title: "Median DNS answer in µs", load: lookups, value: microseconds})
	titles := []string{""}
	for _, work := range all {
		titles = append(titles, work.title)
	}
	header(titles...)
	for _, machine := range [][2]string{{noVMM, "`--vmm none`"}, {flags, name + ", through the tap"}} {
		s := b.Serve(allowFlags + machine[0])
		sandbox, cells := s.Create(), []string{machine[1]}
		program := b.Self
		if machine[0] != noVMM {
			self := fixture.Must(os.Open(b.Self))
			program = "/usr/bin/bench"
			b.Check(sandbox.Upload(context.Background(), program, self))
			rig.In(sandbox, "chmod", "+x", program)
		}
		for _, work := range all {
			work.load.Host, work.load.Duration = host, *duration
			var values []float64
			for range *rounds {
				values = append(values, work.value(b.Valid(machine[1], rig.ParseResult(rig.In(sandbox, work.load.Args(program)...)))))
			}
			cells = append(cells, figure(median(values)))
		}
		row(cells...)
		s.Stop(syscall.SIGKILL)
	}
}

func (b bench) busySandboxes() {
	s := b.Serve(allowFlags + noVMM)
	defer s.Stop(syscall.SIGKILL)
	header("Busy sandboxes, 4 connections each", "Requests a second, in all", "The slowest sandbox's share of the mean")
	var sandboxes []client.Guest
	for _, count := range []int{1, 10, 100} {
		for len(sandboxes) < count {
			sandboxes = append(sandboxes, s.Create())
		}
		var totals, shares []float64
		for range *rounds {
			load := rig.Load{Host: host, Path: smallPath, Size: smallSize, Connections: 4, Duration: 2 * *duration, Start: time.Now().Add(time.Duration(count) * 30 * time.Millisecond)}
			results := make([]rig.Result, count)
			var running sync.WaitGroup
			for i, sandbox := range sandboxes {
				running.Go(func() { results[i] = rig.ParseResult(rig.In(sandbox, load.Args(b.Self)...)) })
			}
			running.Wait()
			elapsed, total, least := time.Since(load.Start), 0, results[0].Requests
			for _, result := range results {
				total, least = total+b.Valid("a busy sandbox", result).Requests, min(least, result.Requests)
			}
			totals, shares = append(totals, float64(total)/elapsed.Seconds()), append(shares, float64(least*count)/float64(total))
		}
		row(strconv.Itoa(count), figure(median(totals)), figure(median(shares)))
	}
}

func (b bench) create() {
	flags, name := guest()
	header(name+", in ms", "Samples", "Create call: 50th, 90th, 99th percentile", "To the first command's exit: 50th, 90th, 99th")
	for _, way := range []struct {
		name, flags string
		samples     int
	}{{"Cold boot", " --cold-boot", 4 * *rounds}, {"Restore", "", 20 * *rounds}, {"Warm pool", " --pool 1", 20 * *rounds}} {
		s := b.Serve(allowFlags + flags + way.flags)
		s.Kill(s.Create()) // This makes the template.
		var calls, exits []float64
		for range way.samples {
			if strings.Contains(way.flags, "pool") {
				fixture.Eventually(b, "a full pool", func() bool { return strings.Contains(b.metrics(s), "postern_sandboxes_warm 1") })
			}
			var sandbox client.Guest
			call := milliseconds(func() { sandbox = s.Create() })
			calls, exits = append(calls, call), append(exits, call+milliseconds(func() { b.runTrue(sandbox) }))
			s.Kill(sandbox)
		}
		row(way.name, strconv.Itoa(way.samples), percentiles(calls), percentiles(exits))
		s.Stop(syscall.SIGKILL)
	}
	fmt.Println()
	header("`postern run -- true`", "Median in ms")
	for _, machine := range [][2]string{{flags, name}, {noVMM, "`--vmm none`"}} {
		var times []float64
		for range 2**rounds + 1 {
			times = append(times, milliseconds(func() { b.Output(append([]string{b.Postern}, strings.Fields("run"+machine[0]+" -- true")...)...) }))
		}
		row(machine[1], figure(median(times)))
	}
}

func (b bench) runTrue(sandbox client.Guest) {
	if failure := rig.In(sandbox, "true"); failure != "" {
		b.Fatal(failure)
	}
}

func (b bench) metrics(s rig.Server) string {
	request := fixture.Must(http.NewRequest(http.MethodGet, s.URL+"/metrics", nil))
	request.Header.Set("X-API-Key", s.Key)
	response, err := s.HTTP.Do(request)
	b.Check(err)
	defer response.Body.Close()
	return string(fixture.Must(io.ReadAll(response.Body)))
}

func percentiles(values []float64) string {
	return figure(rig.Percentile(values, 50)) + ", " + figure(rig.Percentile(values, 90)) + ", " + figure(rig.Percentile(values, 99))
}

// idleSandboxes counts the server's growth and each keeper, with shared pages divided among those that share them.
func (b bench) idleSandboxes() {
	flags, name := guest()
	header("Idle, all at once", "MB each: in the server", "its keeper", "both")
	for _, c := range []struct {
		flags, name string
		count       int
	}{{flags, name, 30}, {noVMM, "`--vmm none`", 200}} {
		s := b.Serve(allowFlags + c.flags + " --max-sandboxes 200")
		s.Kill(s.Create())
		before := rig.Megabytes(s.Process.Pid, "smaps_rollup", "Pss")
		var sandboxes []client.Guest
		for range c.count {
			sandboxes = append(sandboxes, s.Create())
		}
		for _, sandbox := range sandboxes {
			if answer := rig.In(sandbox, "curl", "-s", "https://"+host+smallPath); len(answer) != smallSize {
				b.Fatal(answer)
			}
		}
		server, keepers := rig.Megabytes(s.Process.Pid, "smaps_rollup", "Pss")-before, 0.0
		for pid := range strings.FieldsSeq(b.Output("pgrep", "-P", strconv.Itoa(s.Process.Pid))) {
			keepers += rig.Megabytes(fixture.Must(strconv.Atoi(pid)), "smaps_rollup", "Pss")
		}
		n := float64(c.count)
		row(fmt.Sprint(c.count, " on ", c.name), figure(server/n), figure(keepers/n), figure((server+keepers)/n))
		s.Stop(syscall.SIGKILL)
	}
}
