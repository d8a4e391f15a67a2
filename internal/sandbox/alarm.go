//go:build linux

package sandbox

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"

	"postern/audit"
	"postern/internal/config"
	"postern/internal/sandbox/webhook"
)

func (g *Guest) prepareCanaries() error {
	canaries := map[string]string{}
	for _, name := range g.options.Alarm.Canaries {
		for _, entry := range g.credentials.GuestEnv() {
			if strings.HasPrefix(entry, name+"=") {
				return fmt.Errorf("--canary %s is also a credential's variable: give the canary another name", name)
			}
		}
		canaries[name] = cmp.Or(g.inherited.Canaries[name], strings.ToLower(rand.Text() + rand.Text())[:40])
	}
	g.inherited.Canaries = canaries
	return nil
}

func (p *Profile) loadWebhook(context.Context) (err error) {
	o := p.options.Alarm
	switch {
	case (o.Webhook == "") != (o.WebhookKey == ""):
		return errors.New("--webhook and --webhook-key go together: each post is signed")
	case o.Webhook != "":
		p.webhookKey, err = webhook.ReadKey(o.WebhookKey)
		if err != nil {
			return fmt.Errorf("--webhook-key: %w", err)
		}
	}
	return nil
}

// PostAlert tells the operator's webhook, and neither records nor acts. Only an observer of the gateway's records may call it.
func (s *Sandbox) PostAlert(alert audit.Record) {
	if s.webhook != nil {
		s.webhook.Send(alert)
	}
}

// onAlert runs inside the gateway, before the traffic that raised the alert goes on.
func (s *Sandbox) onAlert(alert audit.Record) {
	s.PostAlert(alert)
	switch s.options.Alarm.OnAlert {
	case config.Cut:
		s.cut()
	case config.Kill:
		s.cut()
		s.Guest.Stop(Ending{Outcome: audit.Alerted, Exit: ExitAlert, Reason: alert.Reasons[0]})
	case config.Pause:
		if s.Guest.life.Err() != nil {
			return
		}
		if err := s.SetPaused(true); err != nil {
			s.cut()
			s.notifier.Print("the network is cut, because the sandbox cannot be paused: " + err.Error())
		} else {
			s.notifier.Print("the sandbox is paused: `postern sandbox resume " + s.Guest.ID + "` lets it go on")
		}
	}
}

func (s *Sandbox) cut() {
	s.Gateway.Cut()
	s.ports.close()
}

// SetPaused holds the guest's processors, or lets them go, on the operator's behalf.
func (s *Sandbox) SetPaused(paused bool) error {
	wasPaused := s.held.Swap(paused)
	if wasPaused == paused {
		return nil
	}
	err := s.setPaused(paused)
	if err != nil || paused {
		return err
	}
	isFrozen := s.thawOnResume.Swap(false)
	if isFrozen {
		s.Wake()
	}
	return nil
}

func (s *Sandbox) setPaused(paused bool) error {
	m := s.Guest.Machine()
	if m == nil {
		return errors.New("it has no machine")
	}
	change, step := m.Resume, "resumed"
	if paused {
		change, step = m.Pause, "paused"
	}
	if err := change(); err != nil {
		return err
	}
	return s.log.Write(&audit.Record{Kind: audit.KindLifecycle, Event: step})
}
