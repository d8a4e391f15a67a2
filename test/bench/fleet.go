//go:build linux

package main

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"postern/internal/fleet"
	"postern/internal/server/client"
	"postern/test/fixture"
	"postern/test/rig"
)

const (
	fleetServers  = 12
	fleetCallers  = 8
	perServer     = 100
	routedCreates = 100
)

// startFleet returns a router and its servers, which share a store in a folder.
func (b bench) startFleet(count int, flags string) (router rig.Server, servers []rig.Server) {
	os.Setenv(fleet.KeyVariable, rand.Text()+rand.Text())
	defer os.Unsetenv(fleet.KeyVariable)
	folder := b.TempDir()
	for i := range count {
		servers = append(servers, b.Serve(fmt.Sprintf("%s --store file://%s/store --audit %[2]s/audit-%d", flags, folder, i)))
	}
	router = b.Route(servers)
	router.HTTP = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: fleetCallers}}
	return router, servers
}

func stopAll(router rig.Server, servers []rig.Server) {
	for _, s := range append(servers, router) {
		s.Stop(syscall.SIGKILL)
	}
}

// call returns the body and the headers of an answer, which must be a success.
func (b bench) call(s rig.Server, method, path, body, idempotencyKey string) ([]byte, http.Header) {
	request := fixture.Must(http.NewRequest(method, s.URL+path, strings.NewReader(body)))
	request.Header.Set("X-API-Key", s.Key)
	if idempotencyKey != "" {
		request.Header.Set("Idempotency-Key", idempotencyKey)
	}
	response, err := s.HTTP.Do(request)
	b.Check(err)
	defer response.Body.Close()
	content := fixture.Must(io.ReadAll(response.Body))
	if response.StatusCode/100 != 2 {
		b.Fatal(method, " ", path, ": ", string(content))
	}
	return content, response.Header
}

// router takes each sandbox from a warm pool, so that little else is in the figure.
func (b bench) router() {
	router, servers := b.startFleet(3, allowFlags+noVMM+" --pool 1")
	defer stopAll(router, servers)
	ways := []*struct {
		name              string
		server            rig.Server
		hasKey            bool
		creates, commands []float64
	}{{name: "Straight to a server", server: servers[0]}, {name: "Through a router", server: router}, {name: "The same, with an `Idempotency-Key`", server: router, hasKey: true}}
	isCold := func(s rig.Server) bool { return s.Metric("postern_sandboxes_warm") == 0 }
	for range routedCreates * *rounds / 5 {
		for _, way := range ways {
			fixture.Eventually(b, "full pools", func() bool { return !slices.ContainsFunc(servers, isCold) })
			var key string
			if way.hasKey {
				key = rand.Text()
			}
			var answer []byte
			way.creates = append(way.creates, milliseconds(func() { answer, _ = b.call(way.server, http.MethodPost, "/sandboxes", "{}", key) }))
			sandbox := client.Guest{Client: way.server.Client}
			b.Check(json.Unmarshal(answer, &sandbox.Sandbox))
			way.commands = append(way.commands, milliseconds(func() { b.runTrue(sandbox) }))
			way.server.Kill(sandbox)
		}
	}
	header("From a warm pool, in ms", "Samples", "Create call: 50th, 90th, 99th percentile", "Added at the median", "A command: 50th, 90th, 99th")
	for _, way := range ways {
		row(way.name, strconv.Itoa(len(way.creates)), percentiles(way.creates), figure(median(way.creates)-median(ways[0].creates)), percentiles(way.commands))
	}
}

// sideBySide returns the time of each piece of work, and how many were done in a second.
func sideBySide(count int, work func(i int)) (times []float64, perSecond float64) {
	times = make([]float64, count)
	var next atomic.Int64
	var callers sync.WaitGroup
	began := time.Now()
	for range fleetCallers {
		callers.Go(func() {
			for i := int(next.Add(1)) - 1; i < count; i = int(next.Add(1)) - 1 {
				times[i] = milliseconds(func() { work(i) })
			}
		})
	}
	callers.Wait()
	return times, float64(count) / time.Since(began).Seconds()
}

// fleet needs about 5 GB.
func (b bench) fleet() {
	const count = fleetServers * perServer
	router, servers := b.startFleet(fleetServers, allowFlags+noVMM)
	defer stopAll(router, servers)
	header(fmt.Sprintf("%s sandboxes on %d servers, %d calls at a time", figure(count), fleetServers, fleetCallers), "Calls a second", "ms: 50th, 90th, 99th percentile", "The router's µs of processor for each")
	measure := func(name string, calls int, work func(i int)) {
		before := rig.CPUTime(router.Process.Pid)
		times, perSecond := sideBySide(calls, work)
		row(name, figure(perSecond), percentiles(times), figure(float64((rig.CPUTime(router.Process.Pid)-before).Microseconds())/float64(calls)))
	}
	sandboxes := make([]client.Guest, count)
	measure("Create", count, func(i int) { sandboxes[i] = router.Create() })
	measure("Run `curl` through the gateway", count, func(i int) {
		if answer := rig.In(sandboxes[i], "curl", "-s", "https://"+host+smallPath); len(answer) != smallSize {
			b.Fatal(answer)
		}
	})
	measure("Get one", 10*count, func(i int) { b.call(router, http.MethodGet, "/sandboxes/"+sandboxes[i%count].ID, "", "") })
	held := b.describeFleet(router, servers, count)
	measure("Kill", count, func(i int) { router.Kill(sandboxes[i]) })
	fmt.Println()
	header("With all of them running", "Result")
	for _, cells := range held {
		row(cells[:]...)
	}
}

func (b bench) describeFleet(router rig.Server, servers []rig.Server, count int) [][2]string {
	firstPage := func() { b.call(router, http.MethodGet, "/v2/sandboxes", "", "") }
	cold := milliseconds(firstPage)
	var warm []float64
	for range *rounds {
		warm = append(warm, milliseconds(firstPage))
	}
	whole := milliseconds(func() {
		if listed := b.countListed(router); listed != count {
			b.Fatal("the pages list ", listed, " different sandboxes")
		}
	})

	const quiet = 5 * time.Second
	used := func(all ...rig.Server) (total time.Duration) {
		for _, s := range all {
			total += rig.CPUTime(s.Process.Pid)
		}
		return total
	}
	routerBefore, serversBefore := used(router), used(servers...)
	time.Sleep(quiet)
	routerShare, serversShare := (used(router)-routerBefore).Seconds()/quiet.Seconds(), (used(servers...)-serversBefore).Seconds()/quiet.Seconds()

	var inServers, inKeepers float64
	for _, s := range servers {
		inServers += rig.Megabytes(s.Process.Pid, "smaps_rollup", "Pss")
		for pid := range strings.FieldsSeq(b.Output("pgrep", "-P", strconv.Itoa(s.Process.Pid))) {
			inKeepers += rig.Megabytes(fixture.Must(strconv.Atoi(pid)), "smaps_rollup", "Pss")
		}
	}
	return [][2]string{
		{"The first page of the list, in ms: the first time, and again", figure(cold) + "; " + figure(median(warm))},
		{"All pages, in ms", figure(whole)},
		{"MB: the router, all servers, all keepers", figure(rig.Megabytes(router.Process.Pid, "smaps_rollup", "Pss")) + "; " + figure(inServers) + "; " + figure(inKeepers)},
		{"Percent of a core while idle: the router, each server", figure(100*routerShare) + "; " + figure(100*serversShare/float64(len(servers)))},
	}
}

func (b bench) countListed(router rig.Server) int {
	seen := map[string]bool{}
	for token := ""; ; {
		content, header := b.call(router, http.MethodGet, "/v2/sandboxes?nextToken="+token, "", "")
		var page []client.Sandbox
		b.Check(json.Unmarshal(content, &page))
		for _, sandbox := range page {
			seen[sandbox.ID] = true
		}
		token = header.Get("X-Next-Token")
		if token == "" {
			return len(seen)
		}
	}
}
