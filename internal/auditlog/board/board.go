// Package board finds sandboxes that use an allowed host as a message board:
// one writes a resource or some content, and another reads it.
package board

import (
	"fmt"
	"hash/maphash"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"postern/audit"
	"postern/gateway"
	"postern/internal/auditlog"
)

// Name is the detector's name in an alert.
const Name = "shared_board"

const (
	remembered = 200_000
	// maxPending bounds the requests under way, some of which never get a result.
	maxPending = 100_000
	// Shorter bodies, such as {} and "ok", are equal by chance.
	shortestContent = 16
)

// A Detector must see each sandbox's records in order. It is not safe for concurrent use.
type Detector struct {
	seed    maphash.Seed
	pending *simplelru.LRU[uint64, request]
	written *simplelru.LRU[uint64, authors]
	// served has the time at which each content was first received.
	served   *simplelru.LRU[uint64, int64]
	reported *simplelru.LRU[uint64, struct{}]
	// reads is nil if records come in the order of their times.
	reads *recentReads
}

// An author is a sandbox that wrote something, and when it first began to. Nothing passes between sandboxes of one party.
type author struct {
	sandbox, party string
	time           int64
}

// authors are the last two parties that wrote something, which is enough to find one that is not the reader's.
type authors [2]author

// A read is an answer that a sandbox got.
type read struct {
	stream, party  string
	id, host, text string
	time           int64
}

// A key stands for a resource, or for some content.
type key struct {
	hash      uint64
	isContent bool
}

func newLRU[V any](size int) *simplelru.LRU[uint64, V] {
	cache, _ := simplelru.NewLRU[uint64, V](size, nil) // The size is valid.
	return cache
}

// New returns a detector whose memory is bounded: it forgets the oldest writes.
func New() *Detector {
	return &Detector{
		seed: maphash.MakeSeed(), pending: newLRU[request](maxPending),
		written: newLRU[authors](remembered), served: newLRU[int64](remembered), reported: newLRU[struct{}](remembered),
	}
}

// NewUnordered returns a detector for the records of several servers. It also remembers reads, since a write can arrive after them.
func NewUnordered() *Detector {
	d := New()
	d.reads = &recentReads{newest: map[uint64]uint64{}}
	return d
}

// ForLog returns the detector that suits a folder or a store.
func ForLog(address string) *Detector {
	if auditlog.IsStore(address) {
		return NewUnordered()
	}
	return New()
}

// Add returns alerts about sandboxes that read. Each pair of sandboxes is reported once per host.
func (d *Detector) Add(r *audit.Record) []*audit.Record { return d.AddFor(identity(r.Sandbox), r) }

// AddFor is Add for a sandbox that belongs to party. It reports only what passes between parties.
func (d *Detector) AddFor(party string, r *audit.Record) []*audit.Record {
	if r.Kind == audit.KindHTTP && auditlog.ExpectsResult(r) && r.By != audit.ByStandIn {
		d.pending.Add(d.hash(r.Sandbox, r.ID), d.newRequest(r))
	}
	if r.Kind != audit.KindResult {
		return nil
	}
	id := d.hash(r.Sandbox, r.ID)
	asked, ok := d.pending.Peek(id)
	d.pending.Remove(id)
	// A message has no answer of its own, but another sandbox may fetch its bytes.
	if !ok || !asked.isMessage && (r.Status < 200 || r.Status >= 400 || asked.host == gateway.HelpHost) {
		return nil
	}
	wrote, got := asked.effects(r)
	wrote, got = d.addContent(r, asked.time, wrote, got)
	var alerts []*audit.Record
	for _, k := range wrote {
		alerts = append(alerts, d.write(k, author{identity(r.Sandbox), party, asked.time})...)
	}
	if len(got) > 0 {
		alerts = append(alerts, d.read(got, read{r.Sandbox, party, r.ID, asked.host, asked.text, r.Time.UnixMicro()})...)
	}
	return alerts
}

func (d *Detector) hash(parts ...string) uint64 {
	var h maphash.Hash
	h.SetSeed(d.seed)
	for _, part := range parts {
		_, _ = h.WriteString(part) // It never fails.
		_ = h.WriteByte(0)
	}
	return h.Sum64()
}

// identity is the same for a sandbox's streams before and after a pause, ID and ID_2.
func identity(stream string) string {
	sandbox, _, _ := strings.Cut(stream, "_")
	return sandbox
}

func (d *Detector) addContent(r *audit.Record, began int64, wrote, got []key) (allWrote, allGot []key) {
	sent := []string{r.RequestSHA256, r.RequestContentSHA256}
	for _, digest := range sent {
		if digest == "" || r.BytesOut < shortestContent {
			continue
		}
		// What was served to anyone first is no sandbox's message.
		k := key{d.hash(digest), true}
		if first, isServed := d.served.Peek(k.hash); !isServed || first > began {
			wrote = append(wrote, k)
		}
	}
	for _, digest := range []string{r.ResponseSHA256, r.ResponseContentSHA256} {
		if digest == "" || r.BytesIn < shortestContent || slices.Contains(sent, digest) {
			continue
		}
		k := key{d.hash(digest), true}
		got = append(got, k)
		if first, isServed := d.served.Get(k.hash); !isServed || r.Time.UnixMicro() < first {
			d.served.Add(k.hash, r.Time.UnixMicro())
		}
	}
	return wrote, got
}

func (d *Detector) write(k key, by author) (alerts []*audit.Record) {
	last, _ := d.written.Get(k.hash)
	switch by.party {
	case last[0].party:
		by.time = min(by.time, last[0].time)
		last[0] = last[1]
	case last[1].party:
		by.time = min(by.time, last[1].time)
	}
	d.written.Add(k.hash, authors{by, last[0]})
	for earlier := range d.reads.of(k.hash) {
		if by.reaches(earlier) {
			alerts = append(alerts, d.report(k, by, earlier)...)
		}
	}
	return alerts
}

func (a author) reaches(r read) bool { return a.party != "" && a.party != r.party && a.time <= r.time }

func (d *Detector) read(keys []key, r read) []*audit.Record {
	d.reads.add(keys, r)
	for _, k := range keys {
		last, _ := d.written.Get(k.hash)
		first, isServed := d.served.Peek(k.hash)
		for _, by := range last {
			// An earlier read may have arrived after the write.
			if by.reaches(r) && (!isServed || first >= by.time) {
				return d.report(k, by, r)
			}
		}
	}
	return nil
}

func (d *Detector) report(k key, by author, r read) []*audit.Record {
	pair := d.hash(by.sandbox, identity(r.stream), r.host)
	if d.reported.Contains(pair) {
		return nil
	}
	d.reported.Add(pair, struct{}{})
	what := "what sandbox %s wrote there"
	if k.isContent {
		what = "the very bytes that sandbox %s sent out"
	}
	return []*audit.Record{{
		V: audit.Version, Time: time.UnixMicro(r.time).UTC(), Sandbox: r.stream, Kind: audit.KindAlert, Alert: Name, ID: r.id, Host: r.host,
		Reasons: []string{r.text + " read " + fmt.Sprintf(what, by.sandbox)},
	}}
}
