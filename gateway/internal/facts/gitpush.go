package facts

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"postern/policy"
)

const (
	maxPacket = 65520
	objectID  = `([0-9a-fA-F]{40}|[0-9a-fA-F]{64})`
)

var (
	gitCommand = regexp.MustCompile(`^` + objectID + ` ` + objectID + ` (refs/[^\x00-\x20\x7f~^:?*\[\\]+)$`)
	gitShallow = regexp.MustCompile(`^shallow ` + objectID + `$`)
	// What git-check-ref-format forbids and a server might tidy into another name.
	untidyRef = regexp.MustCompile(`\.\.|//|/\.|@\{|[/.]$`)

	errPacket      = errors.New("the git request does not start with a complete list of pkt-lines")
	errCommand     = errors.New("the git push has a command that is not OLD NEW refs/NAME with a valid name")
	errCertificate = errors.New("the git push has a malformed push certificate")
)

// readGit sets the refs of a push. Of a fetch it reads one packet, which shows
// that the body is no JSON under a git URL.
func readGit(in *policy.Input, header http.Header, raw *cappedReader) error {
	if mayBeForm(header) && header.Get("Content-Type") != "" {
		return errors.New("the git request is labelled as a form: send git's own Content-Type")
	}
	var body io.Reader = raw
	if IsCompressed(header) {
		buffered := bufio.NewReader(raw)
		if start, _ := buffered.Peek(4); isPacketLength(start) || startsLikeJSON(start) {
			return errAlsoPlain
		}
		decoded, err := Decompress(header, buffered)
		if err != nil {
			return err
		}
		defer decoded.Close()
		body = &cappedReader{decoded, raw.limit, raw.limit}
	}
	if in.Git.Operation != push {
		_, err := readPacket(body)
		return err
	}
	refs, err := readCommands(body)
	in.Git = &policy.Git{Repo: in.Git.Repo, Operation: push, Refs: refs}
	return err
}

func isPacketLength(start []byte) bool {
	_, err := strconv.ParseUint(string(start), 16, 16)
	return err == nil
}

func startsLikeJSON(start []byte) bool {
	return len(start) > 0 && strings.IndexByte("{[ \t\r\n", start[0]) >= 0
}

// readPacket returns one pkt-line, or "" for a flush packet.
func readPacket(r io.Reader) (string, error) {
	prefix, err := readExactly(r, 4)
	if err != nil {
		return "", err
	}
	length, err := strconv.ParseUint(prefix, 16, 16)
	if err != nil || length > maxPacket || length > 0 && length <= 4 {
		return "", errPacket
	}
	if length == 0 {
		return "", nil
	}
	return readExactly(r, length-4)
}

func readExactly(r io.Reader, n uint64) (string, error) {
	data := make([]byte, n)
	if _, err := io.ReadFull(r, data); errors.Is(err, ErrTooLarge) {
		return "", fmt.Errorf("%w: push fewer refs at once", err)
	} else if err != nil {
		return "", errPacket
	}
	return string(data), nil
}

// readCommands stops at the first flush packet. Push options and the pack follow
// it, and no command does.
func readCommands(r io.Reader) ([]policy.GitRef, error) {
	refs := []policy.GitRef{}
	for {
		packet, err := readPacket(r)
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
func appendCertified(refs []policy.GitRef, r io.Reader) ([]policy.GitRef, error) {
	var inCommands, inSignature bool
	for {
		packet, err := readPacket(r)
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
			if refs, err = appendCommand(refs, line); err != nil {
				return nil, err
			}
		case opensSignature || len(line) > 40 && strings.Trim(line[:40], "0123456789abcdefABCDEF") == "":
			return nil, errCertificate
		case line == "" && !inSignature:
			inCommands = true
		}
	}
}
