// Package detect raises alerts about what one sandbox does.
package detect

import (
	"fmt"
	"strings"
	"sync"
	"time"

	"postern/audit"
	"postern/gateway/internal/decide"
	"postern/gateway/internal/plain"
	"postern/gateway/internal/record"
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
	// maxPolicyAlerts bounds those of one decision, over all its readings.
	maxPolicyAlerts = 40
	maxHost         = 300
)

// A Detector watches one sandbox.
type Detector struct {
	Recorder *record.Recorder
	// Canaries are fake secrets by name.
	Canaries map[string]string
	// OnAlert may be nil.
	OnAlert func(audit.Record)

	mu      sync.Mutex
	bursts  bursts
	tunnels tunnels
	raised  map[subject]bool
	since   time.Time
}

type subject struct{ detector, name string }

// Decision raises the alerts that a recorded verdict calls for.
func (d *Detector) Decision(v *decide.Verdict) {
	for _, message := range v.Alerts[:min(len(v.Alerts), maxPolicyAlerts)] {
		d.alert(alertPolicy, v, message)
	}
	switch {
	case v.IsInternal:
		d.alertOnce(subject{alertInternal, v.Host()}, v, v.Subject()+": "+v.Reasons[0])
	case v.NamesDisagree:
		d.alertOnce(subject{alertMismatch, v.Host()}, v, v.Subject()+": "+v.Reasons[0])
	}
	kind := v.Request.Kind()
	if v.Allows() && kind != policy.DNS {
		return
	}
	d.mu.Lock()
	isBurst := !v.Allows() && !v.Quiet && d.bursts.add(time.Now())
	domain, isTunnel := d.tunnels.add(strings.ToLower(plain.Shorten(v.Host(), maxHost)))
	d.mu.Unlock()
	if isBurst {
		d.alertOnce(subject{alertBurst, ""}, v, fmt.Sprintf("%d refusals within %s, the last of %s", burstSize, burstWindow, v.Subject()))
	}
	if isTunnel {
		d.alertOnce(subject{alertTunnel, domain}, v, fmt.Sprintf("names under %s look like a DNS tunnel", domain))
	}
	if kind != policy.HTTP {
		d.Search(v, []byte(strings.ToLower(v.Host())))
	}
}

// Lock raises the alert that a registry's answer departs from a lockfile.
func (d *Detector) Lock(about *decide.Verdict, message string) { d.alert(alertLock, about, message) }

func (d *Detector) alertOnce(key subject, about *decide.Verdict, message string) {
	d.mu.Lock()
	if time.Since(d.since) > alertPause {
		d.raised = map[subject]bool{}
		d.since = time.Now()
	}
	if !d.raised[key] && len(d.raised) >= maxSubjects {
		key.name = ""
	}
	isRepeated := d.raised[key]
	d.raised[key] = true
	d.mu.Unlock()
	if !isRepeated {
		d.alert(key.detector, about, message)
	}
}

func (d *Detector) alert(detector string, about *decide.Verdict, message string) {
	d.Alert(detector, about.ID, plain.Shorten(about.Host(), maxHost), message)
}

// Alert records an alert about the decision id and its host, which may be empty.
func (d *Detector) Alert(detector, id, host, message string) {
	alert := &audit.Record{Kind: audit.KindAlert, Alert: detector, ID: id, Host: host, Reasons: []string{d.Recorder.SafeText(message)}}
	d.Recorder.Write(alert)
	d.Recorder.Notice("alert: " + alert.Reasons[0])
	if d.OnAlert != nil {
		d.OnAlert(*alert)
	}
}
