// Package trail copies a server's audit folder to the fleet's store, and reads the copies back.
//
// The copy of one folder is a trail: a signed chain of segments that are written once, and a head that names the
// newest. docs/audit-trail.md specifies the format.
package trail

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"postern/audit"
	"postern/internal/fleet/store"
)

const (
	version = 1

	segmentFolder = "audit/segments/"
	headFolder    = "audit/heads/"
	indexFolder   = "audit/index/"
	visitFolder   = "audit/visits/"

	kindSegment  = "segment"
	kindHead     = "head"
	kindProgress = "progress"

	// A server writes its head at least every beatInterval. One whose head is older than silence counts as gone.
	beatInterval = 5 * time.Second
	silence      = 15 * time.Second
	// callTimeout bounds the reading or writing of one object.
	callTimeout = 30 * time.Second
)

// A trail's name is its server's, and a random part.
var namePattern = regexp.MustCompile(`^[a-z0-9][a-z0-9-]*/[a-z0-9]+$`)

func isName(name string) bool { return len(name) <= 80 && namePattern.MatchString(name) }

func serverOf(trail string) string {
	server, _, _ := strings.Cut(trail, "/")
	return server
}

func segmentName(trail string, seq uint64) string {
	return fmt.Sprintf("%s%s/%012d", segmentFolder, trail, seq)
}

func hashOf(content []byte) string {
	sum := sha256.Sum256(content)
	return hex.EncodeToString(sum[:])
}

// A fault says that an object of the store is not as a server wrote it. Any other error leaves that open.
type fault struct {
	audit.Finding
	// isNewer says that it claims a later format. Any key can sign that, so it must not hold up a server or a monitor.
	isNewer bool
}

func (f fault) Error() string { return f.String() }

func faultIn(object, format string, args ...any) fault {
	return fault{Finding: audit.Finding{File: object, Message: fmt.Sprintf(format, args...)}}
}

func isFault(err error) bool { return errors.As(err, new(fault)) }

// A mark names a segment, and through the chain all before it.
type mark struct {
	Trail string `json:"trail"`
	Seq   uint64 `json:"seq"`
	Hash  string `json:"hash"`
}

// A stamp starts each signed line.
type stamp struct {
	V     int       `json:"v"`
	Kind  string    `json:"kind"`
	Trail string    `json:"trail"`
	Seq   uint64    `json:"seq"`
	Time  time.Time `json:"time"`
	Signer
}

func (s stamp) stamped() stamp { return s }

// parseSigned checks that the key which a line names has signed it for that trail. Whether to trust the key is the caller's question.
func parseSigned[Line interface{ stamped() stamp }](object string, text []byte, kind, trail string) (Line, error) {
	var parsed Line
	err := json.Unmarshal(text, &parsed)
	s := parsed.stamped()
	switch {
	case !audit.IsTrailSignedBy(s.PublicKey(), text):
		return parsed, faultIn(object, "its signature does not match: it was changed")
	case s.V > version:
		newer := faultIn(object, "it has format version %d and this Postern knows only %d: upgrade Postern", s.V, version)
		newer.isNewer = true
		return parsed, newer
	case err != nil || s.Kind != kind || s.Trail != trail || s.Server != serverOf(trail):
		return parsed, faultIn(object, "it is no %s of this trail: another object was put in its place", kind)
	}
	return parsed, nil
}

// A head names a trail's newest segment, and shows that its server is alive.
type head struct {
	stamp
	Hash string `json:"hash"`
	// Filled is the newest segment that has pieces. Later ones only note other trails.
	Filled uint64 `json:"filled,omitempty"`
	// Started is when the server's process began. Stopped says that it has drained, and copied everything.
	Started time.Time `json:"started"`
	Stopped bool      `json:"stopped,omitempty"`

	// line is the head as it is stored, and progress the line after it.
	line, progress []byte
}

func (h head) mark() mark { return mark{h.Trail, h.Seq, h.Hash} }

func (h head) isAlive() bool { return !h.Stopped && time.Since(h.Time) < silence }

func read(ctx context.Context, bucket store.Bucket, name string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	content, _, err := bucket.Read(ctx, name)
	if errors.Is(err, store.ErrTooLarge) {
		return nil, faultIn(name, "it is %v, which no server writes", store.ErrTooLarge)
	}
	return content, err
}

func readHead(ctx context.Context, bucket store.Bucket, trail string) (head, error) {
	content, err := read(ctx, bucket, headFolder+trail)
	if err != nil {
		return head{}, err
	}
	first, rest, _ := bytes.Cut(content, []byte("\n"))
	h, err := parseSigned[head](headFolder+trail, first, kindHead, trail)
	h.line, h.progress = first, bytes.TrimSuffix(rest, []byte("\n"))
	return h, err
}

// listHeads maps each trail of a server, or for "" of the fleet, to the version of its head.
func listHeads(ctx context.Context, bucket store.Bucket, server string) (map[string]string, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	objects, err := bucket.List(ctx, strings.TrimSuffix(headFolder+server, "/")+"/", "")
	versions := map[string]string{}
	for _, object := range objects {
		if trail := strings.TrimPrefix(object.Name, headFolder); isName(trail) {
			versions[trail] = object.Version
		}
	}
	return versions, err
}

func sleep(ctx context.Context, duration time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
}
