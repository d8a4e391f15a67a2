// Command report reads `go test -json`. It prints failures in full, each skip
// with its reason, and a total. Its status is 1 unless something passed and nothing failed.
package main

import (
	"bufio"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
)

type event struct {
	Action, Package, Test, Output string
	Elapsed                       float64
}

type report struct {
	each   bool
	counts map[string]int
	output map[[2]string]string
	skips  []string
}

func main() {
	r := report{counts: map[string]int{}, output: map[[2]string]string{}}
	flag.BoolVar(&r.each, "each", false, "print a line for each test, and not for each package")
	flag.Parse()
	lines := bufio.NewScanner(os.Stdin)
	lines.Buffer(nil, 16<<20)
	for lines.Scan() {
		var e event
		if json.Unmarshal(lines.Bytes(), &e) != nil {
			fmt.Println(lines.Text())
			continue
		}
		r.add(e)
	}
	for _, skip := range r.skips {
		fmt.Println(skip)
	}
	fmt.Printf("%d passed, %d failed, %d skipped\n", r.counts["pass"], r.counts["fail"], r.counts["skip"])
	if r.counts["fail"] > 0 || r.counts["pass"] == 0 || lines.Err() != nil {
		os.Exit(1)
	}
}

func (r *report) add(e event) {
	key := [2]string{e.Package, e.Test}
	switch e.Action {
	case "build-output":
		fmt.Print(e.Output)
	case "output":
		if line := strings.TrimSpace(e.Output); !strings.HasPrefix(line, "=== ") && !strings.HasPrefix(line, "--- ") {
			r.output[key] += e.Output
		}
	case "pass", "fail", "skip":
		if e.Test == "" {
			r.finishPackage(e)
		} else {
			r.finishTest(e, r.output[key])
		}
		delete(r.output, key)
	}
}

func (r *report) finishTest(e event, output string) {
	isSubtest := strings.Contains(e.Test, "/")
	if !isSubtest || !r.each {
		r.counts[e.Action]++
	}
	switch {
	case e.Action == "fail":
		fmt.Printf("FAIL  %s %s\n%s", e.Package, e.Test, output)
	case e.Action == "skip":
		r.skips = append(r.skips, fmt.Sprintf("skip  %s: %s", e.Test, strings.TrimSpace(output)))
	case r.each && !isSubtest:
		fmt.Printf("ok    %s (%.0fs)\n", e.Test, e.Elapsed)
	}
}

func (r *report) finishPackage(e event) {
	if e.Action == "pass" && !r.each {
		fmt.Printf("ok    %s (%.0fs)\n", e.Package, e.Elapsed)
	} else if e.Action == "fail" {
		// A crash, a timeout or a failed build ends a package with no test marked as failed.
		r.counts["fail"] = max(r.counts["fail"], 1)
		fmt.Println("FAIL ", e.Package)
		for _, key := range slices.Collect(maps.Keys(r.output)) {
			if key[0] == e.Package {
				fmt.Print(r.output[key])
			}
		}
	}
}
