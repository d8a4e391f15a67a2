//go:build linux

package server

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"postern/audit"
)

// No label of a metric holds a guest's or a caller's text.
type metrics struct {
	registry                   *prometheus.Registry
	decisions, alerts, endings *prometheus.CounterVec
	starts                     prometheus.Histogram
}

func newMetrics(s *Server) *metrics {
	m := &metrics{registry: prometheus.NewRegistry()}
	m.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	factory := promauto.With(m.registry)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return factory.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	gauge := func(name, help string, value func() int64) {
		factory.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return float64(value()) })
	}
	m.decisions = counter("postern_decisions_total", "Decisions about queries, requests and tunnels.", "kind", "decision")
	m.alerts = counter("postern_alerts_total", "Alerts.", "detector")
	m.endings = counter("postern_endings_total", "Sandboxes that ended or were paused to disk.", "outcome")
	m.starts = factory.NewHistogram(prometheus.HistogramOpts{Name: "postern_start_seconds", Help: "The time to create or resume a sandbox."})
	gauge("postern_sandboxes_running", "Sandboxes that count against --max-sandboxes.", s.running.used.Load)
	gauge("postern_sandboxes_limit", "The value of --max-sandboxes.", func() int64 { return s.running.limit })
	gauge("postern_sandboxes_room", "How many more sandboxes the server would start, which is none while it drains.", s.room)
	factory.NewGaugeFunc(prometheus.GaugeOpts{Name: "postern_sandboxes_used_ratio", Help: "The share of --max-sandboxes that is running."}, func() float64 {
		return float64(s.running.used.Load()) / float64(s.running.limit)
	})
	gauge("postern_sandboxes_stored", "Paused sandboxes and snapshots on disk.", s.stored.used.Load)
	gauge("postern_memory_held_bytes", "Bytes that count against limits.total_memory.", s.memory.Held)
	gauge("postern_memory_total_bytes", "The value of limits.total_memory.", s.TotalMemory)
	gauge("postern_sandboxes_warm", "Guests that wait in pools.", func() (n int64) {
		for _, p := range s.profiles {
			n += int64(len(p.warm))
		}
		return n
	})
	return m
}

func (m *metrics) count(r *audit.Record) {
	switch {
	case r.Kind.IsDecision():
		m.decisions.WithLabelValues(string(r.Kind), string(r.Decision)).Inc()
	case r.Kind == audit.KindAlert:
		m.alerts.WithLabelValues(r.Alert).Inc()
	case r.Kind == audit.KindEnd:
		m.endings.WithLabelValues(string(r.Outcome)).Inc()
	}
}

func (s *Server) operationRoutes() map[string]http.HandlerFunc {
	exposition := promhttp.HandlerFor(s.metrics.registry, promhttp.HandlerOpts{})
	return map[string]http.HandlerFunc{
		"GET /metrics": s.keyed(func(c call) error {
			exposition.ServeHTTP(c.w, c.Request)
			return nil
		}),
		"GET /healthz": func(w http.ResponseWriter, _ *http.Request) { reply(w, http.StatusOK, "alive") },
		"GET /readyz": func(w http.ResponseWriter, _ *http.Request) {
			ready := !s.draining.Load()
			for _, p := range s.profiles {
				ready = ready && p.filled.Load()
			}
			if ready {
				reply(w, http.StatusOK, "ready")
			} else {
				fail(w, problem{http.StatusServiceUnavailable, "the server is filling its pools, or draining"})
			}
		},
	}
}
