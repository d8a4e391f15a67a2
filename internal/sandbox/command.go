//go:build linux

package sandbox

import (
	"context"
	"strings"

	"postern/audit"
	"postern/internal/machine"
)

// RecordCommand notes a command before it runs. Arguments may hold anything, so they are kept only on request.
func (s *Sandbox) RecordCommand(args, env []string) error {
	record := &audit.Record{Kind: audit.KindCommand, Phase: s.Gateway.Rules().Phase, Command: args[:1]}
	if s.options.Audit.RecordArguments {
		record.Command = nil
		for _, arg := range args {
			record.Command = append(record.Command, s.Guest.credentials.Redact(arg))
		}
	}
	for _, entry := range env {
		name, _, _ := strings.Cut(entry, "=")
		record.Env = append(record.Env, name)
	}
	return s.log.Write(record)
}

func (s *Sandbox) exec(ctx context.Context, command machine.Command) (int, error) {
	if err := s.RecordCommand(command.Args, command.Env); err != nil {
		return 0, err
	}
	return s.Guest.Machine().Run(ctx, command)
}
