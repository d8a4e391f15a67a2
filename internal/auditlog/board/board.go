// Package board finds sandboxes that use an allowed host as a message board:
// one writes a resource or some content, and another reads it.
package board

import (
	"fmt"
	"hash/maphash"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"postern/audit"
	"postern/dns/hostname"
	"postern/gateway"
	"postern/internal/auditlog"
)

// Name is the detector's name in an alert.
const Name = "shared_board"

const (
	remembered = 200_000
	// Shorter bodies, such as {} and "ok", are equal by chance.
	shortestContent = 16
)

// A Detector must see each sandbox's records in order. It is not safe for concurrent use.
type Detector struct {
	pending  auditlog.Pending[request]
	seed     maphash.Seed
	written  *simplelru.LRU[uint64, authors]
	served   *simplelru.LRU[uint64, struct{}]
	reported *simplelru.LRU[uint64, struct{}]
}

type request struct {
	audit.Target
	isMessage bool
}

// authors are the last two sandboxes that wrote something, which is enough to find one that is not the reader.
type authors [2]string

// New returns a detector whose memory is bounded: it forgets the oldest writes.
func New() *Detector {
	d := &Detector{pending: auditlog.Pending[request]{}, seed: maphash.MakeSeed()}
	// The size is valid, so there is no error.
	d.written, _ = simplelru.NewLRU[uint64, authors](remembered, nil)
	d.served, _ = simplelru.NewLRU[uint64, struct{}](remembered, nil)
	d.reported, _ = simplelru.NewLRU[uint64, struct{}](remembered, nil)
	return d
}

// Add returns an alert about the sandbox that read, or nil. Each pair of sandboxes is reported once per host.
func (d *Detector) Add(r *audit.Record) *audit.Record {
	if r.Kind == audit.KindHTTP && auditlog.ExpectsResult(r) && r.By != audit.ByStandIn {
		d.pending.Put(r, request{Target: r.Target(), isMessage: r.Socket != ""})
	}
	if r.Kind != audit.KindResult {
		return nil
	}
	asked, ok := d.pending.Take(r)
	if asked.isMessage {
		// A message has no answer of its own, but another sandbox may fetch its bytes.
		d.byContent(r)
		return nil
	}
	target := asked.Target
	if !ok || r.Status < 200 || r.Status >= 400 || target.Host == gateway.HelpHost {
		return nil
	}
	writer := d.byResource(r, target)
	what := "what sandbox %s wrote there"
	other := d.byContent(r)
	if writer == "" {
		writer = other
		what = "the very bytes that sandbox %s sent out"
	}
	if writer == "" {
		return nil
	}
	pair := d.key(writer, r.Sandbox, target.Host)
	if d.reported.Contains(pair) {
		return nil
	}
	d.reported.Add(pair, struct{}{})
	return &audit.Record{
		V: audit.Version, Time: r.Time, Sandbox: r.Sandbox, Kind: audit.KindAlert, Alert: Name, ID: r.ID, Host: target.Host,
		Reasons: []string{auditlog.TargetText(audit.KindHTTP, target) + " read " + fmt.Sprintf(what, writer)},
	}
}

func (d *Detector) key(parts ...string) uint64 {
	return maphash.String(d.seed, strings.Join(parts, "\x00"))
}

// identity is the same for a sandbox's streams before and after a pause, ID and ID_2.
func identity(stream string) string {
	sandbox, _, _ := strings.Cut(stream, "_")
	return sandbox
}

func (d *Detector) wrote(sandbox string, parts ...string) {
	sandbox = identity(sandbox)
	key := d.key(parts...)
	if last, _ := d.written.Get(key); last[0] != sandbox {
		d.written.Add(key, authors{sandbox, last[0]})
	}
}

func (d *Detector) otherAuthor(reader string, parts ...string) string {
	last, _ := d.written.Get(d.key(parts...))
	if last[0] == identity(reader) {
		return last[1]
	}
	return last[0]
}

func (d *Detector) byResource(r *audit.Record, t audit.Target) (writer string) {
	place := hostname.Join(t.Host, t.Port)
	method := t.Method
	resource, _ := url.PathUnescape(t.RawPath)
	resource = path.Clean("/" + resource)
	switch last := path.Base(resource); {
	case last == "git-receive-pack":
		d.wrote(r.Sandbox, "git", place, strings.TrimSuffix(path.Dir(resource), ".git"))
	case last == "git-upload-pack":
		return d.otherAuthor(r.Sandbox, "git", place, strings.TrimSuffix(path.Dir(resource), ".git"))
	case last == "mcp" || last == "sse" || r.Model != "" || method == http.MethodOptions:
		// These keep each caller's session apart at one address.
	case slices.Contains([]string{http.MethodGet, http.MethodHead, "PROPFIND"}, method):
		writer = d.otherAuthor(r.Sandbox, "at", place, resource)
		if writer == "" {
			writer = d.otherAuthor(r.Sandbox, "in", place, path.Dir(resource))
		}
	case method != http.MethodPost:
		// A listing of the folder shows the name, which can be the whole message.
		d.wrote(r.Sandbox, "at", place, resource)
		d.wrote(r.Sandbox, "at", place, path.Dir(resource))
	case r.BytesOut > 0 || r.Status == http.StatusCreated:
		d.wrote(r.Sandbox, "at", place, resource)
		if r.Status == http.StatusCreated && resource != "/" {
			d.wrote(r.Sandbox, "in", place, resource)
		}
	}
	return writer
}

func (d *Detector) byContent(r *audit.Record) (writer string) {
	sent := []string{r.RequestSHA256, r.RequestContentSHA256}
	for _, digest := range sent {
		// What was served to anyone first is no sandbox's message.
		if digest != "" && r.BytesOut >= shortestContent && !d.served.Contains(d.key(digest)) {
			d.wrote(r.Sandbox, digest)
		}
	}
	for _, digest := range []string{r.ResponseSHA256, r.ResponseContentSHA256} {
		if digest == "" || r.BytesIn < shortestContent || slices.Contains(sent, digest) {
			continue
		}
		if other := d.otherAuthor(r.Sandbox, digest); other != "" {
			writer = other
		}
		d.served.Add(d.key(digest), struct{}{})
	}
	return writer
}
