package trail

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"postern/internal/fleet/store"
)

const (
	// fullPage is the size at which the index goes on in a new page. That is about 3,000 streams.
	fullPage = 256 << 10
	maxSpans = 8
)

// A place says where a stream is in its trail. It only saves reading the rest, and is no part of the proof.
type place struct {
	// Page is the one that the index was at when the stream began.
	Page int `json:"page"`
	// Spans are the first and last segments of runs that hold all of the stream.
	Spans [][2]uint64 `json:"spans"`
}

// An indexEntry is one line of the index, about a stream that has ended.
type indexEntry struct {
	Stream string `json:"stream"`
	place
}

func pageName(trail string, page int) string {
	return fmt.Sprintf("%s%s/%06d", indexFolder, trail, page)
}

// include joins the two closest spans if there would be too many.
func (p *place) include(seq uint64) {
	if n := len(p.Spans); n > 0 && seq <= p.Spans[n-1][1]+1 {
		p.Spans[n-1][1] = seq
		return
	}
	p.Spans = append(p.Spans, [2]uint64{seq, seq})
	if len(p.Spans) <= maxSpans {
		return
	}
	gapBefore := func(i int) uint64 { return p.Spans[i][0] - p.Spans[i-1][1] }
	closest := 1
	for i := 2; i < len(p.Spans); i++ {
		if gapBefore(i) < gapBefore(closest) {
			closest = i
		}
	}
	p.Spans[closest-1][1] = p.Spans[closest][1]
	p.Spans = slices.Delete(p.Spans, closest, closest+1)
}

func (u *upload) closeStream(name string) {
	entry, _ := json.Marshal(indexEntry{name, u.progress.Open[name].place}) // It holds only text and numbers.
	u.page = append(append(u.page, entry...), '\n')
	u.isPageDirty = true
	delete(u.progress.Open, name)
}

func (u *upload) sendIndex(ctx context.Context) error {
	bucket, p := u.config.Bucket, &u.progress
	for _, id := range u.visitors {
		err := u.insist(ctx, func(ctx context.Context) error {
			_, err := bucket.Swap(ctx, visitFolder+id+"/"+u.last.Trail, []byte(strconv.Itoa(p.Page)), "")
			return err
		})
		if err != nil && !errors.Is(err, store.ErrChanged) {
			return err
		}
	}
	u.visitors = nil
	if !u.isPageDirty {
		return nil
	}
	err := u.insist(ctx, func(ctx context.Context) error {
		return bucket.Put(ctx, pageName(u.last.Trail, p.Page), bytes.NewReader(u.page))
	})
	u.isPageDirty = false
	if len(u.page) >= fullPage {
		p.Page++
		u.page = nil
	}
	return err
}
