//go:build linux

// Command soak checks that a server's sandboxes do not harm each other, under hostile guests, policy reloads, bad origins and a flood.
package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"sync"
	"syscall"
	"time"

	"postern/audit"
	"postern/internal/server/client"
	"postern/test/fixture"
	"postern/test/hostile"
	"postern/test/rig"
)

var (
	only          = flag.String("only", "", "run only the parts that match this regular expression: reload, hostile, mixed")
	rounds        = flag.Int("rounds", 10, "how many rounds of mixed traffic to run")
	hostileRounds = flag.Int("hostile-rounds", 3, "how many rounds of hostile sandboxes to run")
	length        = flag.Duration("round", time.Minute, "the length of a round, half of which has a flood")
)

// rules allow either /even or /odd, and never /forbidden.
const rules = `package postern.http
allow if input.segments[0] in {"ok", "upload", "large", "stream", "stall", "reset", %q}
`

type soak struct {
	*rig.Rig
	server rig.Server
	failed bool
}

func main() {
	hostile.Main()
	if len(os.Args) == 4 && os.Args[1] == "act" {
		habits[os.Args[2]].act(fixture.Must(time.ParseDuration(os.Args[3])))
		return
	} else if len(os.Args) == 2 && os.Args[1] == "calm-origin" {
		serveCalmly()
	}
	rig.Main(func(r *rig.Rig) {
		s := &soak{Rig: r}
		fixture.Files{"calm.pem": string(r.CA.LeafPEM(calmHost))}.Write(r, r.Dir)
		r.Start(calmAddress, r.Self, "calm-origin")
		ran := false
		for _, part := range []struct {
			name string
			run  func()
		}{{"reload", s.reloadBesideHeldCalls}, {"hostile", s.hostileNeighbours}, {"mixed", s.mixedTraffic}} {
			if regexp.MustCompile(*only).MatchString(part.name) {
				fmt.Printf("\n## %s\n\n", part.name)
				part.run()
				ran = true
			}
		}
		if !ran {
			r.Fatal("-only matches none of reload, hostile and mixed")
		}
		if s.failed {
			r.Fatal("see above")
		}
	})
}

func (s *soak) mixedTraffic() {
	origin, address := startOrigin(s.Rig)
	fixture.Files{"p.rego": fmt.Sprintf(rules, "even"), "postern.yaml": fmt.Sprintf(
		`{vmm: none, policy: p.rego, upstream_ca: ca.pem, service: ["%s:443=%s", "%s:443=%s"], credentials: {token: {hosts: [%[1]s, %[3]s], from: "env:TOKEN", header: X-Token}}}`, host, address, calmHost, calmAddress,
	)}.Write(s, s.Dir)
	s.server = s.Serve("--config postern.yaml")
	s.run()
	s.server.Stop(syscall.SIGTERM)
	s.checkLog(origin)
}

// quietP99 returns the 99th percentile, in ms, of a sandbox that makes a small request now and then.
func (s *soak) quietP99(quiet client.Guest, duration time.Duration) float64 {
	load := rig.Load{Host: calmHost, Path: "/ok/", Size: smallSize, Connections: 1, Pause: 10 * time.Millisecond, Duration: duration}
	result := s.Valid("the quiet sandbox", rig.ParseResult(rig.In(quiet, load.Args(s.Self)...)))
	return result.P99.Seconds() * 1000
}

func (s *soak) report(holds bool, format string, args ...any) {
	s.failed = s.failed || !holds
	fmt.Printf(map[bool]string{true: "ok    ", false: "FAIL  "}[holds]+format+"\n", args...)
}

func (s *soak) run() {
	whole, half := time.Duration(*rounds)**length, *length/2
	quiet := s.server.Create()
	var background sync.WaitGroup
	for range 2 {
		mixed := s.server.Create()
		background.Go(func() { s.act(mixed, "mixed", whole) })
	}
	var reloads, stale int
	background.Go(func() { reloads, stale = s.reloadUntil(time.Now().Add(whole)) })

	var usual, flooded, memory []float64
	for round := range *rounds {
		usual = append(usual, s.quietP99(quiet, half))
		flooder := s.server.Create()
		var flood sync.WaitGroup
		flood.Go(func() { s.act(flooder, "flood", half) })
		flooded = append(flooded, s.quietP99(quiet, half))
		memory = append(memory, rig.Megabytes(s.server.Process.Pid, "status", "VmRSS"))
		flood.Wait()
		s.server.Kill(flooder)
		fmt.Printf("round %d: the quiet sandbox's 99th percentile is %.1f ms, and %.1f ms beside the flood; the server has %.0f MB\n", round+1, usual[round], flooded[round], memory[round])
	}
	background.Wait()
	ratio := rig.Percentile(flooded, 50) / rig.Percentile(usual, 50)
	s.report(ratio <= 5, "beside the flood, the quiet sandbox's 99th percentile is %.1f times its usual one, in the median round", ratio)
	early, late := slices.Max(memory[:(len(memory)+1)/2]), slices.Max(memory[len(memory)/2:])
	s.report(late <= 1.2*early, "memory peaks at %.0f MB in the first half, and %.0f MB in the second", early, late)
	s.report(stale == 0 && reloads > 0, "after %d of %d reloads, a request was judged by the old policy", stale, reloads)
}

// act has one core, as a guest has by default.
func (s *soak) act(guest client.Guest, habit string, duration time.Duration) {
	if failure := rig.In(guest, "env", "GOMAXPROCS=1", s.Self, "act", habit, duration.String()); failure != "" {
		s.Fatal(failure)
	}
}

// reloadUntil swaps the policy again and again, and each time tries what it now allows and refuses.
func (s *soak) reloadUntil(end time.Time) (reloads, stale int) {
	probe, open, shut := s.server.Create(), "even", "odd"
	for ; time.Now().Before(end); reloads++ {
		old := s.server.Policy(probe)
		open, shut = shut, open
		fixture.Files{"p.rego": fmt.Sprintf(rules, open)}.Write(s, s.Dir)
		s.Check(s.server.Process.Signal(syscall.SIGHUP))
		fixture.Eventually(s, "a reload", func() bool { return s.server.Policy(probe) != old })
		url := "https://" + host + "/%s/probe"
		if rig.In(probe, "curl", "-s", "-w", "%{http_code} ", "-o", "/dev/null", "-o", "/dev/null", fmt.Sprintf(url, open), fmt.Sprintf(url, shut)) != "200 403 " {
			stale++
		}
		time.Sleep(2 * time.Second)
	}
	return reloads, stale
}

func (s *soak) checkLog(o *origin) {
	var records, lost int64
	unfinished, refused := map[string]bool{}, 0
	for record, err := range audit.Read(s.Path("state/postern/audit")) {
		s.Check(err)
		records++
		lost += record.Lost
		switch {
		case record.Kind == audit.KindResult:
			delete(unfinished, record.ID)
		case record.Kind == audit.KindHTTP && record.Decision == audit.Allow:
			var input struct{ Path string }
			s.Check(json.Unmarshal(record.Input, &input))
			o.markRecorded(input.Path)
			unfinished[record.ID] = true
		case record.Kind == audit.KindHTTP:
			refused++
		}
	}
	s.report(o.byAction["forbidden"] == 0 && refused > 0 && len(o.byAction) == 8, "%d requests were refused, and the origin saw %v", refused, o.byAction)
	s.report(len(o.seen)+len(unfinished) == 0 && lost == 0, "of %d records, %d were lost; %d requests have no decision, and %d no result", records, lost, len(o.seen), len(unfinished))
	said, err := s.Command(s.Postern, "audit", "verify").CombinedOutput()
	s.report(err == nil, "%s", said)
}
