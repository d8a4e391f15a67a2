//go:build linux

package main

import (
	"bufio"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"postern/audit"
	"postern/internal/auditlog/trail"
	"postern/internal/fleet"
	"postern/internal/fleet/store"
	"postern/policy"
	"postern/test/fixture"
	"postern/test/rig"
)

const (
	watchedServers   = 4
	watchedSandboxes = 100
	watchedRate      = 20_000
	watchedSeconds   = 30
	watchAddress     = "127.0.0.1:9090"
)

// A watchedFleet writes records as servers do, and copies them to a store in a folder. It has no gateways.
type watchedFleet struct {
	bench
	url     string
	policy  *policy.Policy
	copiers []*trail.Copier
	// input is a decision's, with blanks. Making each anew would take the processor from the monitor.
	input string
	// streams follow each other round the servers.
	streams  []*audit.Stream
	requests int
	// records leaves out the checkpoints, which the monitor checks too.
	records atomic.Int64
}

func (b bench) newWatchedFleet() *watchedFleet {
	f := &watchedFleet{bench: b, url: "file://" + b.TempDir(), policy: fixture.Must(policy.Load(context.Background(), policy.Sources{Paths: []string{examplePolicy}}))}
	f.input = string(policy.Recorded(policy.HTTP, &policy.Input{
		Host: host, Port: 443, Scheme: "https", Origin: "https://" + host, Method: "METHOD", Path: "/PATH", RawPath: "/PATH", Segments: []string{"small", "0"},
		Headers: map[string][]string{"accept": {"*/*"}, "user-agent": {"load/1"}},
	}, f.policy))
	key := fixture.Must(fleet.ParseKey(rand.Text() + rand.Text()))
	var configs []trail.Config
	for i := range watchedServers {
		config := trail.Config{
			Bucket: fixture.Must(store.Open(f.url)), Dir: b.TempDir(), KeyFile: b.TempDir() + "/key", Server: fmt.Sprint("s", i), FleetKey: key,
			IsUp: func() bool { return true }, Notice: func(line string) { b.Fatal(line) },
		}
		configs, f.copiers = append(configs, config), append(f.copiers, fixture.Must(trail.Start(config)))
	}
	for i := range watchedSandboxes {
		config := configs[i%watchedServers]
		stream := fixture.Must(audit.Create(audit.Options{Dir: config.Dir, Sandbox: fmt.Sprint(config.Server, "-", i), KeyFile: config.KeyFile, Observe: func(audit.Record) { f.records.Add(1) }}))
		b.Check(stream.StorePolicy(f.policy.Digest(), f.policy.Archive()))
		f.streams = append(f.streams, stream)
	}
	return f
}

// request writes a decision and its result. Each has other bytes, which is the most for the detector to remember.
func (f *watchedFleet) request(sandbox int, method, path string) {
	f.requests++
	stream := f.streams[sandbox%len(f.streams)]
	input := strings.ReplaceAll(strings.ReplaceAll(f.input, "METHOD", method), "/PATH", path)
	decision := audit.Record{Kind: audit.KindHTTP, Policy: f.policy.Digest(), Decision: audit.Allow, Verdict: audit.Allow, By: audit.ByPolicy, Input: []byte(input)}
	f.Check(stream.Write(&decision))
	result := audit.Record{Kind: audit.KindResult, ID: decision.ID, Status: 200, BytesIn: smallSize, ResponseSHA256: fmt.Sprintf("%064x", f.requests)}
	if method != http.MethodGet {
		result.BytesOut, result.RequestSHA256 = smallSize, fmt.Sprintf("f%063x", f.requests)
	}
	f.Check(stream.Write(&result))
}

// work makes one request in ten a write. Once a second, a sandbox passes a message to one on the next server.
func (f *watchedFleet) work() {
	const ticks = 100
	began := time.Now()
	for tick := range watchedSeconds * ticks {
		time.Sleep(time.Until(began.Add(time.Duration(tick) * time.Second / ticks)))
		if second := tick / ticks; tick%ticks == 0 {
			f.request(second, http.MethodPut, fmt.Sprint("/board/", second))
			f.request(second+1, http.MethodGet, fmt.Sprint("/board/", second))
		}
		for i := range watchedRate / 2 / ticks {
			method := http.MethodGet
			if i%10 == 0 {
				method = http.MethodPut
			}
			f.request(i+tick, method, smallPath+strconv.Itoa(f.requests))
		}
	}
}

func (f *watchedFleet) stop() {
	for _, stream := range f.streams {
		f.Check(stream.Close())
	}
	for _, copier := range f.copiers {
		f.Check(copier.Close())
	}
}

// A monitor is `postern audit watch`.
type monitor struct {
	bench
	*exec.Cmd
	// delays gets the seconds from each planted read to its alert, once the monitor has ended.
	delays chan []float64
}

func (b bench) startMonitor(url string) monitor {
	m := monitor{b, b.Command(b.Postern, "audit", "watch", url, "--listen", watchAddress, "--since", "1h"), make(chan []float64, 1)}
	m.Stderr = nil
	alerts := bufio.NewScanner(fixture.Must(m.StdoutPipe()))
	b.Check(m.Start())
	go func() {
		var delays []float64
		for alerts.Scan() {
			if !strings.Contains(alerts.Text(), "/board/") {
				b.Fatal("an alert that was not planted: ", alerts.Text())
			}
			delays = append(delays, time.Since(fixture.Must(time.Parse(time.RFC3339, strings.Fields(alerts.Text())[0]))).Seconds())
		}
		m.delays <- delays
	}()
	return m
}

func (m monitor) metric(name string) float64 {
	response, err := http.Get("http://" + watchAddress + "/metrics")
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	found := regexp.MustCompile(`(?m)^postern_watch_` + name + ` (\S+)`).FindSubmatch(fixture.Must(io.ReadAll(response.Body)))
	return fixture.Must(strconv.ParseFloat(string(found[1]), 64))
}

// finish waits until all records are checked, and prints a row. writing is how long they took to write, if it watched that.
func (m monitor) finish(title string, began time.Time, records int, writing time.Duration) {
	waiting := time.Now()
	fixture.Eventually(m, "the monitor has read all", func() bool {
		return m.metric("records_total") >= float64(records) && m.metric("behind_seconds") < time.Since(waiting).Seconds()
	})
	took, cpu, peak := time.Since(began).Seconds(), rig.CPUTime(m.Process.Pid).Seconds(), rig.Megabytes(m.Process.Pid, "status", "VmHWM")
	m.Check(m.Process.Signal(syscall.SIGTERM))
	delays := <-m.delays
	m.Check(m.Wait())
	delay := ""
	if writing > 0 && len(delays) > 0 {
		took = writing.Seconds()
		delay = fmt.Sprintf("%s s, at most %s s", figure(median(delays)), figure(slices.Max(delays)))
	}
	row(title, figure(float64(records)/took), figure(cpu*1e6/float64(records))+" µs", fmt.Sprintf("%.0f MB", peak), fmt.Sprint(len(delays), " of ", watchedSeconds), delay)
}

func (b bench) watch() {
	header("`audit watch`", "Records a second", "Processor time for a record", "Peak memory", "Messages found", "From the read to its alert")
	f := b.newWatchedFleet()
	live, began := b.startMonitor(f.url), time.Now()
	f.work()
	writing := time.Since(began)
	f.stop()
	live.finish("As they are written", began, int(f.records.Load()), writing)
	b.startMonitor(f.url).finish("Catching up", time.Now(), int(f.records.Load()), 0)
}
