package gateway

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"postern/audit"
	"postern/gateway/internal/suspect"
	"postern/policy"
)

// The detectors, as an alert's record names them.
const (
	alertPolicy      = "policy"
	alertLock        = "lock"
	alertBurst       = "refusal_burst"
	alertInternal    = "internal_probe"
	alertMismatch    = "name_mismatch"
	alertPlaceholder = "placeholder"
	alertCanary      = "canary"
	alertTunnel      = "dns_tunnel"
)

const (
	// A built-in alert is not repeated for the same subject within alertPause.
	alertPause = time.Minute
	// Past maxSubjects in one pause, a detector's further subjects share one alert.
	maxSubjects = 100
)

var errNetworkCut = errors.New("the sandbox's network was cut, after an alert or because its task gave up")

type alarm struct {
	mu      sync.Mutex
	bursts  suspect.Bursts
	tunnels suspect.Tunnels
	raised  map[[2]string]bool
	since   time.Time
}

// detect raises the alerts that a recorded decision calls for.
func (g *Gateway) detect(r *ruling) {
	for _, message := range r.alerts {
		g.alert(alertPolicy, r, message)
	}
	host := r.readings[0].Host
	if r.suspicion != "" {
		g.alertOnce(r.suspicion, host, r, r.subject()+": "+r.reasons[0])
	}
	if r.allow && r.kind != policy.DNS {
		return
	}
	g.alarm.mu.Lock()
	burst := !r.allow && !r.quiet && g.alarm.bursts.Add(time.Now())
	domain, tunnel := g.alarm.tunnels.Add(strings.ToLower(shorten(host, 300)))
	g.alarm.mu.Unlock()
	if burst {
		g.alertOnce(alertBurst, "", r, fmt.Sprintf("%d refusals within %s, the last of %s", suspect.BurstSize, suspect.BurstWindow, r.subject()))
	}
	if tunnel {
		g.alertOnce(alertTunnel, domain, r, fmt.Sprintf("names under %s look like a DNS tunnel", domain))
	}
	if r.kind != policy.HTTP {
		g.findCanaries(r, []byte(strings.ToLower(host)))
	}
}

func (g *Gateway) alertOnce(detector, subject string, about *ruling, message string) {
	a := &g.alarm
	a.mu.Lock()
	if time.Since(a.since) > alertPause {
		a.raised, a.since = map[[2]string]bool{}, time.Now()
	}
	key := [2]string{detector, subject}
	if !a.raised[key] && len(a.raised) >= maxSubjects {
		key[1] = ""
	}
	repeated := a.raised[key]
	a.raised[key] = true
	a.mu.Unlock()
	if !repeated {
		g.alert(detector, about, message)
	}
}

func (g *Gateway) alert(detector string, about *ruling, message string) {
	g.Alert(detector, about.id, shorten(about.readings[0].Host, 300), message)
}

// Alert records an alert about the decision id and its host, which may be
// empty, and calls Config.OnAlert.
func (g *Gateway) Alert(detector, id, host, message string) {
	record := &audit.Record{Kind: audit.KindAlert, Alert: detector, ID: id, Host: host, Reasons: []string{g.safeText(message)}}
	g.write(record)
	g.notice("alert: " + record.Reasons[0])
	if g.config.OnAlert != nil {
		g.config.OnAlert(*record)
	}
}

// Cut refuses all traffic from now on and closes what is open. The guest can
// still give up. It takes no lock, so Config.OnAlert may call it.
func (g *Gateway) Cut() {
	g.cut.Store(true)
	for _, open := range g.flows.list() {
		open.cancel(fmt.Errorf("%w: %w", errCutOff, errNetworkCut))
	}
}
