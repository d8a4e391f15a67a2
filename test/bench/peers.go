//go:build linux

package main

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"postern/test/rig"
)

type work struct {
	title string
	load  rig.Load
	value func(rig.Result) float64
	// lessIsBetter is set for a time.
	lessIsBetter bool
}

func perSecond(r rig.Result) float64    { return r.PerSecond }
func microseconds(r rig.Result) float64 { return r.Median.Seconds() * 1e6 }

func downloadRate(r rig.Result) float64 { return largeSize / microseconds(r) }

var works = []work{
	{"1 KB requests a second, 32 connections", rig.Load{Host: host, Path: smallPath, Size: smallSize, Connections: 32}, perSecond, false},
	{"Median latency in µs, one connection", rig.Load{Host: host, Path: smallPath, Size: smallSize, Connections: 1}, microseconds, true},
	{"Requests a second, each with new TLS", rig.Load{Host: host, Path: smallPath, Size: smallSize, Connections: 8, Reconnect: true}, perSecond, false},
	{"MB a second, one 32 MB download", rig.Load{Host: host, Path: largePath, Size: largeSize, Connections: 1}, downloadRate, false},
	{"A 540 KB model call in µs", modelCall, microseconds, true},
}

func (w work) isModelCall() bool { return w.load.BodyFile != "" }

// An entrant is a running contender, with its figures for each work.
type entrant struct {
	contender
	address, caFile string
	values          [][]float64

	// What follows is set only for Postern. cpu is in µs for one request.
	daemon     rig.Daemon
	cpu        [][]float64
	modelCalls int
}

func (b bench) startEntrants() (all []*entrant) {
	for i, c := range b.contenders() {
		if !regexp.MustCompile(*only).MatchString(c.name) {
			continue
		}
		if _, err := exec.LookPath(c.program); err != nil {
			fmt.Printf("%s is left out: %s is not on PATH\n\n", c.name, c.program)
			continue
		}
		e := &entrant{contender: c, address: fmt.Sprint("127.0.0.1:", 4000+i), values: make([][]float64, len(works)), cpu: make([][]float64, len(works))}
		if c.isPostern() {
			e.daemon, e.caFile = b.startPostern(c, e.address)
		} else {
			e.caFile = c.start(b, e.address)
		}
		all = append(all, e)
	}
	return all
}

func (b bench) peers() {
	b.checkBudgetPolicy()
	all := b.startEntrants()
	for _, work := range works {
		for _, e := range all {
			b.send(e, work, *duration/4) // This only warms up.
		}
	}
	for round := range *rounds {
		for w := range works {
			for i := range all {
				b.measure(all[(i+round)%len(all)], w)
			}
		}
	}
	for _, e := range all {
		if e.isPostern() {
			e.daemon.Stop(syscall.SIGTERM)
		}
	}
	printComparison(all)
	printCPU(all)
	if slices.ContainsFunc(works, work.isModelCall) {
		b.printModelRecords(all)
	}
	b.Check(os.WriteFile(*chart, []byte(draw(all)), 0o644))
}

func (b bench) send(e *entrant, w work, duration time.Duration) rig.Result {
	load := w.load
	load.Via = e.address
	load.Connect = e.name != relay
	load.CAFile = e.caFile
	load.Duration = duration
	if w.isModelCall() {
		load.BodyFile = b.Path(load.BodyFile)
	}
	result := b.Valid(e.name, load.Run())
	if w.isModelCall() {
		e.modelCalls += result.Requests
	}
	return result
}

func (b bench) measure(e *entrant, w int) {
	before := e.cpuTime()
	result := b.send(e, works[w], *duration)
	e.values[w] = append(e.values[w], works[w].value(result))
	e.cpu[w] = append(e.cpu[w], float64((e.cpuTime()-before).Microseconds())/float64(result.Requests))
}

func (e *entrant) cpuTime() time.Duration {
	if !e.isPostern() {
		return 0
	}
	return rig.CPUTime(e.daemon.Process.Pid)
}

func workHeader(corner string, all []work) {
	titles := []string{corner}
	for _, work := range all {
		titles = append(titles, work.title)
	}
	header(titles...)
}

func printComparison(all []*entrant) {
	workHeader("Gateway", works)
	for _, e := range all {
		cells := []string{e.name}
		for w, values := range e.values {
			cell := fmt.Sprintf("%s ±%.0f%%", figure(median(values)), 50*(slices.Max(values)-slices.Min(values))/median(values))
			if best := bestPeer(all, w); best > 0 && e.isPostern() {
				cell += fmt.Sprintf(" (**%.2f×**)", median(values)/best)
			}
			cells = append(cells, cell)
		}
		row(cells...)
	}
}

// printCPU prints the figures that other work on the machine disturbs least.
func printCPU(all []*entrant) {
	fmt.Println()
	workHeader("The gateway's processor time in µs, for one request of", works)
	for _, e := range all {
		if !e.isPostern() {
			continue
		}
		cells := []string{e.name}
		for _, values := range e.cpu {
			cells = append(cells, figure(median(values)))
		}
		row(cells...)
	}
}

func bestPeer(all []*entrant, w int) (best float64) {
	for _, e := range all {
		if value := median(e.values[w]); e.isPeer() && (best == 0 || value < best == works[w].lessIsBetter) {
			best = value
		}
	}
	return best
}

// draw returns a bar chart for each work, in SVG.
func draw(all []*entrant) string {
	const width, label, bar, line = 460, 170, 220, 22
	height := line * (len(all) + 2)
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13">`+"\n", 2*width, (len(works)+1)/2*height)
	svg.WriteString(`<rect width="100%" height="100%" fill="white"/>` + "\n")
	for w, work := range works {
		x, y, longest := w%2*width, w/2*height+line, 0.0
		for _, e := range all {
			longest = max(longest, median(e.values[w]))
		}
		fmt.Fprintf(&svg, `<text x="%d" y="%d" font-weight="bold">%s (%s is better)</text>`+"\n", x+10, y, work.title, map[bool]string{true: "less", false: "more"}[work.lessIsBetter])
		for _, e := range all {
			value, colour := median(e.values[w]), "#1f6feb"
			y += line
			if e.isPeer() {
				colour = "#6e7781"
			} else if e.name == relay {
				colour = "#d0d7de"
			}
			length := int(bar*value/longest) + 1
			fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="end">%s</text><rect x="%d" y="%d" width="%d" height="15" fill="%s"/><text x="%d" y="%[2]d">%[9]s</text>`+"\n",
				x+label-6, y, e.name, x+label, y-12, length, colour, x+label+length+5, figure(value))
		}
	}
	return svg.String() + "</svg>\n"
}
