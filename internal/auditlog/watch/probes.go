package watch

import (
	"fmt"
	"net/http"
	"time"
)

// stuckAfter is far above the time that one poll of a store can take to fail.
const stuckAfter = 5 * time.Minute

// Handler serves probes and metrics. They hold only counts, so they need no key.
func (w *Watcher) Handler() http.Handler {
	mux := http.NewServeMux()
	// A restart would not bring a store back, and would lose what the detector remembers.
	mux.HandleFunc("GET /healthz", func(out http.ResponseWriter, _ *http.Request) {
		answer(out, time.Since(time.UnixMilli(w.polled.Load())) < stuckAfter, "alive", "the monitor is stuck")
	})
	mux.HandleFunc("GET /readyz", func(out http.ResponseWriter, _ *http.Request) {
		answer(out, w.isUp.Load(), "ready", "the store cannot be read")
	})
	mux.HandleFunc("GET /metrics", func(out http.ResponseWriter, _ *http.Request) {
		out.Header().Set("Content-Type", "text/plain; version=0.0.4")
		metric := func(name, kind, help string, value float64) {
			fmt.Fprintf(out, "# HELP %[1]s %[3]s\n# TYPE %[1]s %[2]s\n%[1]s %[4]g\n", name, kind, help, value)
		}
		metric("postern_watch_records_total", "counter", "Records that were checked.", float64(w.records.Load()))
		metric("postern_watch_alerts_total", "counter", "Alerts.", float64(w.alerts.Load()))
		metric("postern_watch_behind_seconds", "gauge", "The time since all of the store had been read.", time.Since(time.UnixMilli(w.caughtUp.Load())).Seconds())
	})
	return mux
}

func answer(out http.ResponseWriter, isWell bool, well, unwell string) {
	if isWell {
		fmt.Fprintln(out, well)
	} else {
		http.Error(out, unwell, http.StatusServiceUnavailable)
	}
}
