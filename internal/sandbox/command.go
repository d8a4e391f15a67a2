//go:build linux

package sandbox

import (
	"context"
	"strings"

	"postern/audit"
	"postern/internal/machine"
)

// RecordCommand notes a caller's command, which must not run if this fails.
func (s *Sandbox) RecordCommand(args, env []string) error {
	return s.log.writeIfRoom(s.commandRecord(args, env))
}

// commandRecord keeps arguments only on request, since they may hold anything.
func (s *Sandbox) commandRecord(args, env []string) *audit.Record {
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
	return record
}

// exec runs a command of the operator's own.
func (s *Sandbox) exec(ctx context.Context, command machine.Command) (int, error) {
	if err := s.log.Write(s.commandRecord(command.Args, command.Env)); err != nil {
		return 0, err
	}
	return s.Guest.Machine().Run(ctx, command)
}
