//go:build linux

package sandbox

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"

	"postern/audit"
	"postern/internal/config"
	"postern/internal/webhook"
)

func (s *Sandbox) prepareAlarm(context.Context) (err error) {
	o := s.options.Alarm
	s.canaries = map[string]string{}
	for _, name := range o.Canaries {
		for _, entry := range s.credentials.GuestEnv() {
			if strings.HasPrefix(entry, name+"=") {
				return fmt.Errorf("--canary %s is also a credential's variable: give the canary another name", name)
			}
		}
		s.canaries[name] = strings.ToLower(rand.Text() + rand.Text())[:40]
	}
	switch {
	case (o.Webhook == "") != (o.WebhookKey == ""):
		return errors.New("--webhook and --webhook-key go together: each post is signed")
	case o.Webhook != "":
		if s.webhookKey, err = webhook.ReadKey(o.WebhookKey); err != nil {
			return fmt.Errorf("--webhook-key: %w", err)
		}
	}
	return nil
}

// onAlert runs inside the gateway, before the traffic that raised the alert goes on.
func (s *Sandbox) onAlert(alert audit.Record) {
	if s.webhook != nil {
		s.webhook.Send(alert)
	}
	switch s.options.Alarm.OnAlert {
	case config.Cut:
		s.Cut()
	case config.Kill:
		s.Cut()
		s.Stop(Ending{Outcome: audit.Alerted, Exit: ExitAlert, Reason: alert.Reasons[0]})
	case config.Pause:
		if s.life.Err() != nil {
			return
		}
		if err := s.SetPaused(true); err != nil {
			s.Cut()
			s.voice.Print("the network is cut, because the sandbox cannot be paused: " + err.Error())
		} else {
			s.voice.Print("the sandbox is paused: `postern sandbox resume " + s.ID + "` lets it go on")
		}
	}
}

// SetPaused stops or restarts the guest's processors.
func (s *Sandbox) SetPaused(paused bool) error {
	m := s.machine.Load()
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
