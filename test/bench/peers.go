//go:build linux

package main

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"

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

var works = []work{
	{"1 KB requests a second, 32 connections", rig.Load{Path: smallPath, Size: smallSize, Connections: 32}, perSecond, false},
	{"Median latency in µs, one connection", rig.Load{Path: smallPath, Size: smallSize, Connections: 1}, microseconds, true},
	{"Requests a second, each with new TLS", rig.Load{Path: smallPath, Size: smallSize, Connections: 8, Reconnect: true}, perSecond, false},
	{"MB a second, one 32 MB download", rig.Load{Path: largePath, Size: largeSize, Connections: 1}, func(r rig.Result) float64 { return largeSize / microseconds(r) }, false},
}

// An entrant is a running contender, with its figures for each work.
type entrant struct {
	name, address, caFile string
	values                [4][]float64
}

func isPeer(name string) bool { return !strings.HasPrefix(name, "Postern") && name != relay }

func (b bench) peers() {
	var all []*entrant
	for i, c := range contenders {
		if _, err := exec.LookPath(c.program); err != nil && c.program != "" {
			fmt.Printf("%s is left out: %s is not on PATH\n\n", c.name, c.program)
		} else if address := fmt.Sprint("127.0.0.1:", 4000+i); regexp.MustCompile(*only).MatchString(c.name) {
			all = append(all, &entrant{name: c.name, address: address, caFile: c.start(b, address)})
		}
	}
	// The first round only warms up.
	for round := range *rounds + 1 {
		for w, work := range works {
			for i := range all {
				e, load := all[(i+round)%len(all)], work.load
				load.Host, load.Via, load.Connect, load.CAFile, load.Duration = host, e.address, e.name != relay, e.caFile, *duration
				if round == 0 {
					load.Duration /= 4
				}
				if value := work.value(b.Valid(e.name, load.Run())); round > 0 {
					e.values[w] = append(e.values[w], value)
				}
			}
		}
	}
	printComparison(all)
	b.Check(os.WriteFile(*chart, []byte(draw(all)), 0o644))
}

func printComparison(all []*entrant) {
	titles := []string{""}
	for _, work := range works {
		titles = append(titles, work.title)
	}
	header(titles...)
	for _, e := range all {
		cells := []string{e.name}
		for w, values := range e.values[:len(works)] {
			cell := fmt.Sprintf("%s ±%.0f%%", figure(median(values)), 50*(slices.Max(values)-slices.Min(values))/median(values))
			if best := bestPeer(all, w); best > 0 && strings.HasPrefix(e.name, "Postern") {
				cell += fmt.Sprintf(" (**%.2f×**)", median(values)/best)
			}
			cells = append(cells, cell)
		}
		row(cells...)
	}
}

func bestPeer(all []*entrant, w int) (best float64) {
	for _, e := range all {
		if value := median(e.values[w]); isPeer(e.name) && (best == 0 || value < best == works[w].lessIsBetter) {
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
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13">`+"\n", 2*width, 2*height)
	svg.WriteString(`<rect width="100%" height="100%" fill="white"/>` + "\n")
	for w, work := range works {
		x, y, longest := w%2*width, w/2*height+line, 0.0
		for _, e := range all {
			longest = max(longest, median(e.values[w]))
		}
		fmt.Fprintf(&svg, `<text x="%d" y="%d" font-weight="bold">%s (%s is better)</text>`+"\n", x+10, y, work.title, map[bool]string{true: "less", false: "more"}[work.lessIsBetter])
		for _, e := range all {
			value, colour := median(e.values[w]), "#1f6feb"
			if y += line; isPeer(e.name) {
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
