//go:build linux

package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"postern/internal/server/client"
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
	lookups := rig.Load{Host: host, DNS: tap.GatewayAddr.String() + ":53", Connections: 1}
	all := append(slices.DeleteFunc(slices.Clone(works), work.isModelCall), work{title: "Median DNS answer in µs", load: lookups, value: microseconds})
	workHeader("Machine", all)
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
			work.load.Duration = *duration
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
	for range 100 {
		sandboxes = append(sandboxes, s.Create())
	}
	counts, totals, shares := []int{1, 10, 100}, map[int][]float64{}, map[int][]float64{}
	for range *rounds {
		for _, count := range counts {
			load := rig.Load{Host: host, Path: smallPath, Size: smallSize, Connections: 4, Duration: 2 * *duration, Start: time.Now().Add(time.Duration(count+10) * 60 * time.Millisecond)}
			results := make([]rig.Result, count)
			var running sync.WaitGroup
			for i := range results {
				// A guest has one core by default.
				running.Go(func() {
					results[i] = rig.ParseResult(rig.In(sandboxes[i], append([]string{"env", "GOMAXPROCS=1"}, load.Args(b.Self)...)...))
				})
			}
			running.Wait()
			total, least := 0.0, results[0].PerSecond
			for _, result := range results {
				total, least = total+b.Valid("a busy sandbox", result).PerSecond, min(least, result.PerSecond)
			}
			totals[count], shares[count] = append(totals[count], total), append(shares[count], least*float64(count)/total)
		}
	}
	for _, count := range counts {
		row(strconv.Itoa(count), figure(median(totals[count])), figure(median(shares[count])))
	}
}

func (b bench) create() {
	flags, name := guest()
	header(name+", in ms", "Samples", "Create call: 50th, 90th, 99th percentile", "To the first command's exit: 50th, 90th, 99th")
	ways := []*struct {
		name, flags  string
		perRound     int
		server       rig.Server
		calls, exits []float64
	}{{name: "Cold boot", flags: " --cold-boot", perRound: 1}, {name: "Restore", perRound: 5}, {name: "Warm pool", flags: " --pool 1", perRound: 5}}
	for _, way := range ways {
		way.server = b.Serve(allowFlags + flags + way.flags)
		way.server.Kill(way.server.Create()) // This makes the template.
	}
	for range 4 * *rounds {
		for _, way := range ways {
			for range way.perRound {
				fixture.Eventually(b, "a full pool", func() bool { return ways[2].server.Metric("postern_sandboxes_warm") == 1 })
				var sandbox client.Guest
				call := milliseconds(func() { sandbox = way.server.Create() })
				way.calls, way.exits = append(way.calls, call), append(way.exits, call+milliseconds(func() { b.runTrue(sandbox) }))
				way.server.Kill(sandbox)
			}
		}
	}
	for _, way := range ways {
		row(way.name, strconv.Itoa(len(way.calls)), percentiles(way.calls), percentiles(way.exits))
		way.server.Stop(syscall.SIGKILL)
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
