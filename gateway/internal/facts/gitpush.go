package facts

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode/utf8"

	"postern/policy"
)

const objectID = `([0-9a-fA-F]{40}|[0-9a-fA-F]{64})`

var (
	gitCommand = regexp.MustCompile(`^` + objectID + ` ` + objectID + ` (refs/[^\x00-\x20\x7f~^:?*\[\\]+)$`)
	gitShallow = regexp.MustCompile(`^shallow ` + objectID + `$`)
	// What git-check-ref-format forbids and a server might tidy into another name.
	untidyRef = regexp.MustCompile(`\.\.|//|/\.|@\{|[/.]$`)

	errCommand     = errors.New("the git push has a command that is not OLD NEW refs/NAME with a valid name")
	errNoPack      = errors.New("policy reads this body, and it goes on with something other than a git pack")
	errCertificate = errors.New("the git push has a malformed push certificate")
)

// nextCommand pays for a packet, and for the ref that may be made of it.
func (r *packetReader) nextCommand() (string, error) {
	const refCost = 384
	packet, err := r.next()
	switch {
	case errors.Is(r.err, ErrTooLarge):
		r.err = fmt.Errorf("%w: push fewer refs at once", r.err)
		return "", r.err
	case err != nil:
		return "", errPacket
	case !r.reserve(len(packet) + refCost):
		return "", r.err
	}
	return string(packet), nil
}

// checkPack makes sure that the commands are followed by nothing, or else by
// push options and the start of a pack. With no command, git sends neither.
func checkPack(r *packetReader, refs []policy.GitRef) error {
	inOptions := len(refs) > 0
	for {
		packet, err := r.next()
		switch {
		case errors.Is(err, io.EOF), len(refs) > 0 && err != nil && string(r.prefix[:]) == "PACK":
			return nil
		case err != nil || !inOptions:
			return errNoPack
		}
		inOptions = len(packet) > 0
	}
}

// readCommands stops at the first flush packet. Push options and the pack follow
// it, and no command does.
func readCommands(r *packetReader) ([]policy.GitRef, error) {
	refs := []policy.GitRef{}
	for {
		packet, err := r.nextCommand()
		if err != nil || packet == "" {
			return refs, err
		}
		line, capabilities, _ := strings.Cut(strings.TrimSuffix(packet, "\n"), "\x00")
		switch {
		case strings.Contains(capabilities, "\n"):
			return nil, errCommand
		case gitShallow.MatchString(line):
		case line == "push-cert":
			refs, err = appendCertified(refs, r)
		default:
			refs, err = appendCommand(refs, line)
		}
		if err != nil {
			return nil, err
		}
	}
}

func appendCommand(refs []policy.GitRef, line string) ([]policy.GitRef, error) {
	match := gitCommand.FindStringSubmatch(line)
	if match == nil || len(match[1]) != len(match[2]) || untidyRef.MatchString(match[3]) || !utf8.ValidString(line) {
		return nil, errCommand
	}
	return append(refs, policy.GitRef{
		Name:   match[3],
		Old:    strings.ToLower(match[1]),
		New:    strings.ToLower(match[2]),
		Delete: strings.Trim(match[2], "0") == "",
	}), nil
}

// appendCertified reads a signed push: headers, a blank line, commands and a
// signature. Git joins the packets before it looks for those parts and other
// servers do not, so each packet must be one whole line.
func appendCertified(refs []policy.GitRef, r *packetReader) ([]policy.GitRef, error) {
	var inCommands, inSignature bool
	for {
		packet, err := r.nextCommand()
		if err != nil {
			return nil, err
		}
		line, whole := strings.CutSuffix(packet, "\n")
		opensSignature := strings.HasPrefix(line, "-----BEGIN ")
		switch {
		case !whole || strings.ContainsAny(line, "\n\x00"):
			return nil, errCertificate
		case line == "push-cert-end":
			return refs, nil
		case inCommands && opensSignature:
			inCommands, inSignature = false, true
		case inCommands:
			refs, err = appendCommand(refs, line)
			if err != nil {
				return nil, err
			}
		case opensSignature || len(line) > 40 && strings.Trim(line[:40], "0123456789abcdefABCDEF") == "":
			return nil, errCertificate
		case line == "" && !inSignature:
			inCommands = true
		}
	}
}
