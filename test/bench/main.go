//go:build linux

// Command bench measures Postern beside its peers, and prints the tables of docs/performance.md.
package main

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"postern/test/fixture"
	"postern/test/rig"
)

var (
	rounds   = flag.Int("rounds", 5, "how often each is measured")
	duration = flag.Duration("duration", 2*time.Second, "the length of one measurement")
	chart    = flag.String("chart", "bin/performance.svg", "where to draw the comparison")
	only     = flag.String("only", "", "measure only the gateways that match this regular expression")
	onlyWork = flag.String("work", "", "measure only the works whose titles match this regular expression")
	baseline = flag.String("baseline", "", "another build of postern, to measure side by side")
	profiles = flag.String("profiles", "", "a folder for each gateway's profiles, if -postern is a build of test/profiled")
)

type bench struct{ *rig.Rig }

func main() {
	rig.Main(func(r *rig.Rig) {
		b := bench{r}
		cpu := regexp.MustCompile(`model name\s*: (.*)|$`).FindSubmatch(fixture.Must(os.ReadFile("/proc/cpuinfo")))[1]
		fmt.Printf("%s, on %d cores of %s, built with %s\n", strings.TrimSpace(b.Output(b.Postern, "version")), runtime.NumCPU(), cpu, runtime.Version())
		works = slices.DeleteFunc(works, func(w work) bool { return !regexp.MustCompile(*onlyWork).MatchString(w.title) })
		b.writeConfig()
		// Starting sandboxes calls no origin, so `make check-host` needs no nginx.
		if !slices.Equal(flag.Args(), []string{"create"}) {
			b.startOrigin()
		}
		for _, part := range []struct {
			name string
			run  func()
		}{
			{"peers", b.peers}, {"sandbox", b.fromASandbox}, {"tools", b.tools}, {"busy", b.busySandboxes},
			{"router", b.router}, {"fleet", b.fleet},
			{"create", b.create}, {"templates", b.templates}, {"idle", b.idleSandboxes}, {"bodies", b.largeBodies}, {"audit", b.largeLogs},
			{"watch", b.watch},
		} {
			if flag.NArg() == 0 || slices.Contains(flag.Args(), part.name) {
				fmt.Printf("\n## %s\n\n", part.name)
				part.run()
			}
		}
	})
}

func row(cells ...string) { fmt.Println("| " + strings.Join(cells, " | ") + " |") }

func header(cells ...string) {
	row(cells...)
	fmt.Println(strings.Repeat("|---", len(cells)) + "|")
}

var thousands = regexp.MustCompile(`(\d)(\d{3})(,|$)`)

// figure keeps about three digits.
func figure(value float64) string {
	switch {
	case value < 10:
		return fmt.Sprintf("%.2f", value)
	case value < 100:
		return fmt.Sprintf("%.1f", value)
	}
	return thousands.ReplaceAllString(thousands.ReplaceAllString(fmt.Sprintf("%.0f", value), "$1,$2$3"), "$1,$2$3")
}

func median(values []float64) float64 { return rig.Percentile(values, 50) }

func milliseconds(work func()) float64 {
	began := time.Now()
	work()
	return time.Since(began).Seconds() * 1000
}
