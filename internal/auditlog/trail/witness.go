package trail

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"postern/internal/fleet/store"
)

const (
	// A server reads up to headsPerLook other heads every beatInterval, so a large fleet costs each no more than a small one.
	headsPerLook = 16
	lookTimeout  = 2 * time.Second
)

// A witness notes the heads of other trails, for its own trail's next segment.
type witness struct {
	looked time.Time
	trails map[string]sighting
	// unsent has what no segment says yet.
	unsent map[string]mark
	// hasNews says that one of those trails is new or has gained records. Idle servers must not answer each other's notes for ever.
	hasNews bool
}

type sighting struct {
	version string
	at      time.Time
	seq     uint64
}

// look never fails: what it cannot read now, it reads next time.
func (w *witness) look(ctx context.Context, bucket store.Bucket, own Signer, ownTrail string, isLast bool) (seen []mark, hasNews bool) {
	if w.trails == nil {
		w.trails, w.unsent = map[string]sighting{}, map[string]mark{}
	}
	if isLast || time.Since(w.looked) >= beatInterval {
		w.looked = time.Now()
		w.readChanged(ctx, bucket, own, ownTrail)
	}
	return slices.SortedFunc(maps.Values(w.unsent), func(a, b mark) int { return cmp.Compare(a.Trail, b.Trail) }), w.hasNews
}

func (w *witness) readChanged(ctx context.Context, bucket store.Bucket, own Signer, ownTrail string) {
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	versions, _ := listHeads(ctx, bucket, "")
	maps.DeleteFunc(versions, func(trail, version string) bool { return trail == ownTrail || w.trails[trail].version == version })
	longestUnseen := slices.SortedFunc(maps.Keys(versions), func(a, b string) int { return w.trails[a].at.Compare(w.trails[b].at) })
	for _, trail := range longestUnseen[:min(len(longestUnseen), headsPerLook)] {
		h, err := readHead(ctx, bucket, trail)
		if err != nil && !isFault(err) {
			continue
		}
		seq := w.trails[trail].seq
		if err == nil && h.Seq > seq && own.isPeer(h.Signer) {
			w.hasNews = w.hasNews || seq == 0 || h.Filled > seq
			w.unsent[trail], seq = h.mark(), h.Seq
		}
		w.trails[trail] = sighting{versions[trail], time.Now(), seq}
	}
}

func (w *witness) forgetSent() {
	clear(w.unsent)
	w.hasNews = false
}
