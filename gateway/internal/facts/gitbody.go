package facts

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"io"
	"slices"
	"strings"

	"postern/gateway/internal/coding"
	"postern/policy"
)

const maxPacket = 65520

var (
	errPacket   = errors.New("the git request is not a complete list of pkt-lines")
	errNotFetch = errors.New("policy reads this body, and it has a pkt-line that git would not send in a fetch")

	// fetchWords start the lines of a fetch, in gitprotocol-pack(5) and gitprotocol-v2(5).
	fetchWords = strings.Fields(`want have done shallow deepen deepen-since deepen-not deepen-relative filter
		command agent object-format session-id server-option promisor-remote peel symrefs unborn ref-prefix
		thin-pack no-progress include-tag ofs-delta want-ref sideband-all packfile-uris wait-for-done size oid argument`)
)

// readGit sets the refs of a push. Where policy would read any other body, it
// also makes sure that this one is git's, and no other text under a git URL.
func (r *bodyReader) readGit(in *policy.Input, need policy.BodyFacts) (err error) {
	isPush := in.Git.Operation == push
	mustBeGit := need&messageFacts != 0
	switch {
	case !mustBeGit && (!isPush || need&policy.BodyGitRefs == 0):
		return nil
	case mayBeForm(r.header) && r.header.Get("Content-Type") != "":
		return errors.New("the git request is labelled as a form: send git's own Content-Type")
	case !isPush && !r.checkedFetch:
		r.checkedFetch = true
		return r.readPackets(checkFetch)
	case !isPush:
		return nil
	}
	if r.refs == nil {
		err = r.readPackets(func(packets *packetReader) (err error) {
			r.refs, err = readCommands(packets)
			if err != nil || !mustBeGit {
				return err
			}
			return checkPack(packets, r.refs)
		})
	}
	in.Git = &policy.Git{Repo: in.Git.Repo, Operation: push, Refs: r.refs}
	return err
}

// readPackets lets read take as much of the body as it wants, and no more.
func (r *bodyReader) readPackets(read func(*packetReader) error) error {
	packets := &packetReader{parser: r.parser, source: deadlineReader{r.parser, &prefixReader{ctx: r.ctx, body: r.body}}}
	defer func() { bytePool.free(r.work, packets.buffer) }()
	if coding.Of(r.header) != "" {
		buffered := bufio.NewReader(packets.source)
		start, _ := buffered.Peek(len(packets.prefix))
		if _, isLength := packetLength(start); isLength || startsLikeJSON(start) {
			return errAlsoPlain
		}
		decoded, err := r.newDecoder(buffered)
		if err != nil {
			return err
		}
		defer decoded.Close()
		packets.source = decoded
	}
	return read(packets)
}

func startsLikeJSON(start []byte) bool {
	return len(start) > 0 && strings.IndexByte("{[ \t\r\n", start[0]) >= 0
}

// checkFetch reads a whole fetch.
func checkFetch(r *packetReader) error {
	for {
		packet, err := r.next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case errors.Is(err, errDelimiter):
		case err != nil:
			return err
		case len(packet) > 0 && !isFetchLine(bytes.TrimSuffix(packet, []byte("\n"))):
			return errNotFetch
		}
	}
}

func isFetchLine(line []byte) bool {
	word, _, _ := bytes.Cut(line, []byte(" "))
	word, _, _ = bytes.Cut(word, []byte("="))
	return slices.Contains(fetchWords, string(word)) && !bytes.ContainsAny(line, "\x00\r\n") && !hasFormPair(line)
}

// A packetReader reads git's pkt-lines.
type packetReader struct {
	*parser
	source io.Reader
	// prefix is where the last packet's length was expected.
	prefix [4]byte
	buffer []byte
}

// errDelimiter stands for the packet between two sections, which only a fetch has.
var errDelimiter = errors.New("the git request has a delimiter packet")

// next returns one pkt-line, which is valid until the next call, or nothing for
// a flush packet. It returns io.EOF only between two packets.
func (r *packetReader) next() ([]byte, error) {
	clear(r.prefix[:])
	_, err := io.ReadFull(r.source, r.prefix[:])
	if errors.Is(err, io.EOF) {
		return nil, io.EOF
	}
	length, isLength := packetLength(r.prefix[:])
	size := length - len(r.prefix)
	switch {
	case err != nil || !isLength || !r.step():
		return nil, errPacket
	case length == 0:
		return nil, nil
	case length == 1:
		return nil, errDelimiter
	case size <= 0 || length > maxPacket:
		return nil, errPacket
	case size > cap(r.buffer):
		r.buffer, r.err = bytePool.grow(r.ctx, r.work, r.buffer, size)
		if r.err != nil {
			return nil, r.err
		}
	}
	if _, err := io.ReadFull(r.source, r.buffer[:size]); err != nil {
		return nil, errPacket
	}
	return r.buffer[:size], nil
}

func packetLength(prefix []byte) (int, bool) {
	var length [2]byte
	n, err := hex.Decode(length[:], prefix)
	return int(binary.BigEndian.Uint16(length[:])), err == nil && n == len(length)
}
