// Command profiled is postern with Go's profilers around it, so that the product needs no flag for them.
//
// If POSTERN_PROFILE is a path, it writes PATH.cpu when it exits, and PATH.heap whenever the live heap is at a new peak.
package main

import (
	"log"
	"os"
	"runtime/metrics"
	"runtime/pprof"
	"time"

	"postern/internal/cli"
	"postern/test/fixture"
)

const variable = "POSTERN_PROFILE"

func main() {
	path := os.Getenv(variable)
	if path != "" {
		os.Unsetenv(variable) // A child process would write to the same files.
		if err := pprof.StartCPUProfile(fixture.Must(os.Create(path + ".cpu"))); err != nil {
			log.Fatal(err)
		}
		go writePeakHeaps(path + ".heap")
	}
	status := cli.Main(os.Args[1:], os.Stdin, os.Stdout, os.Stderr)
	pprof.StopCPUProfile()
	os.Exit(status)
}

func writePeakHeaps(path string) {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	var peak uint64
	for range time.Tick(50 * time.Millisecond) {
		metrics.Read(live)
		if live[0].Value.Uint64() <= peak+peak/10 {
			continue
		}
		peak = live[0].Value.Uint64()
		file := fixture.Must(os.Create(path + ".new"))
		if err := pprof.WriteHeapProfile(file); err != nil {
			log.Fatal(err)
		}
		file.Close()
		if err := os.Rename(file.Name(), path); err != nil {
			log.Fatal(err)
		}
	}
}
