package router

import (
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"postern/internal/fleet"
)

// No label of a metric holds a guest's or a caller's text.
type metrics struct {
	registry *prometheus.Registry
	calls    *prometheus.CounterVec
	retries  prometheus.Counter
	waiting  prometheus.Gauge
}

func newMetrics(rt *Router) *metrics {
	m := &metrics{registry: prometheus.NewRegistry()}
	m.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	factory := promauto.With(m.registry)
	m.calls = factory.NewCounterVec(prometheus.CounterOpts{Name: "postern_router_calls_total", Help: "Calls that were answered."}, []string{"kind", "status"})
	m.retries = factory.NewCounter(prometheus.CounterOpts{Name: "postern_router_retries_total", Help: "Times that a server refused a call or was out of reach, with nothing done."})
	m.waiting = factory.NewGauge(prometheus.GaugeOpts{Name: "postern_router_calls_waiting", Help: "Calls that wait for a sandbox that moves, or a server that is away."})
	isReady := func(s *server) bool { return s.isUp && !s.Draining }
	for state, count := range map[string]func() int{
		"ready":    func() int { return len(rt.servers.where(isReady)) },
		"draining": func() int { return len(rt.servers.where(func(s *server) bool { return s.isUp && s.Draining })) },
		"down":     func() int { return len(rt.servers.unreached()) },
	} {
		options := prometheus.GaugeOpts{Name: "postern_router_servers", Help: "Servers, as this router sees them.", ConstLabels: prometheus.Labels{"state": state}}
		factory.NewGaugeFunc(options, func() float64 { return float64(count()) })
	}
	factory.NewGaugeFunc(prometheus.GaugeOpts{Name: "postern_router_room", Help: "How many more sandboxes the fleet would start."}, func() (room float64) {
		for _, s := range rt.servers.where(isReady) {
			room += float64(max(s.Limit-s.Running, 0))
		}
		return room
	})
	return m
}

// count keeps only the class of a port's status, which is the guest's choice.
func (m *metrics) count(kind kind, status int) {
	label := strconv.Itoa(status)
	if kind == portKind || kind == agentKind {
		label = label[:1] + "xx"
	}
	m.calls.WithLabelValues(string(kind), label).Inc()
}

// ownRoutes speak of the router, and not of a server.
func (rt *Router) ownRoutes() map[string]http.HandlerFunc {
	exposition := promhttp.HandlerFor(rt.metrics.registry, promhttp.HandlerOpts{})
	return map[string]http.HandlerFunc{
		"GET /metrics": func(w http.ResponseWriter, r *http.Request) {
			if _, err := rt.servers.nameOfKey(fleet.KeyDigest(fleet.APIKey(r))); err != nil {
				fail(w, err)
				return
			}
			exposition.ServeHTTP(w, r)
		},
		"GET /healthz": func(w http.ResponseWriter, _ *http.Request) { reply(w, http.StatusOK, "alive") },
		"GET /readyz": func(w http.ResponseWriter, _ *http.Request) {
			// It stays ready while its servers restart, so that calls can wait here for them.
			hasServers := len(rt.servers.where(func(s *server) bool { return s.isUp || time.Since(s.seen) < rt.config.Wait })) > 0
			if hasServers && !rt.draining.Load() {
				reply(w, http.StatusOK, "ready")
			} else {
				fail(w, problem{http.StatusServiceUnavailable, "the router reaches no server, or is draining"})
			}
		},
	}
}
