//go:build linux

package sandbox

import (
	"encoding/json"
	"fmt"
	"os"

	"postern/internal/auditlog"
	"postern/internal/auditlog/otlp"
	"postern/internal/sandbox/webhook"
)

// startExports starts what carries records elsewhere. None of it can delay a request.
func (s *Sandbox) startExports(stream string) {
	if url := s.options.Alarm.Webhook; url != "" {
		s.webhook = webhook.Start(url, s.profile.webhookKey, s.profile.client, s.notifier.Print)
		s.closers = append(s.closers, s.webhook.Close)
	}
	if url := s.options.Audit.OTLP; url != "" {
		s.closers = append(s.closers, otlp.Follow(otlp.Config{Dir: s.options.Audit.Dir, Sandbox: stream, URL: url, Client: s.profile.client, Notice: s.notifier.Print}))
	}
}

func (s *Sandbox) writeReport() error {
	path := s.options.Audit.Report
	if path == "" {
		return nil
	}
	summary, err := auditlog.SummarizeOne(s.options.Audit.Dir, s.Guest.ID)
	if err != nil {
		return fmt.Errorf("--report: %w", err)
	}
	report, err := json.MarshalIndent(summary, "", "  ")
	if err == nil {
		err = os.WriteFile(path, append(report, '\n'), 0o644)
	}
	if err != nil {
		return fmt.Errorf("--report: %w (`postern audit show --summary` gives the same)", err)
	}
	return nil
}
