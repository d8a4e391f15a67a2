package trail

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"postern/internal/fleet/store"
)

// rememberedFiles is how many policies and bodies are known to be in the trail. Any other is copied when a record names it.
const rememberedFiles = 16384

// An upload is a trail that is being written. After an error it must not be used again.
type upload struct {
	*Copier
	last     mark
	filled   uint64
	headTime time.Time
	// progress counts the pieces that wait here too.
	progress progress
	pieces   []piece
	content  []byte
	copied   *simplelru.LRU[string, struct{}]

	// page is the index's last, and visitors the sandboxes that have just come from other folders.
	page        []byte
	isPageDirty bool
	visitors    []string

	// firstFiles is a listing of the folder, made in a round that needs one.
	firstFiles map[string]string
}

func newUpload(c *Copier, trail string) *upload {
	copied, _ := simplelru.NewLRU[string, struct{}](rememberedFiles, nil) // The size is valid.
	return &upload{Copier: c, last: mark{Trail: trail, Hash: firstPrev}, progress: progress{Open: map[string]*openStream{}}, copied: copied}
}

func (u *upload) add(file string, offset int64, content []byte) {
	u.content = append(u.content, content...)
	if n := len(u.pieces); n > 0 && u.pieces[n-1].File == file && u.pieces[n-1].Offset+int64(u.pieces[n-1].Size) == offset {
		u.pieces[n-1].Size += len(content)
		return
	}
	u.pieces = append(u.pieces, piece{File: file, Offset: offset, Size: len(content)})
}

// sendIfFull must be called only where the copy so far is a sound folder.
func (u *upload) sendIfFull(ctx context.Context) error {
	if len(u.content) < fullBytes && len(u.pieces) < fullPieces && len(u.page) < 2*fullPage {
		return nil
	}
	return u.send(ctx, nil, false)
}

// finish ends a round. Other trails' heads wait for a segment that is sent anyway, unless one of them has news.
func (u *upload) finish(ctx context.Context, seen []mark, hasNews, isLast bool) error {
	if len(u.pieces) > 0 || hasNews || u.last.Seq == 0 || isLast {
		if err := u.send(ctx, seen, isLast); err != nil {
			return err
		}
		u.witness.forgetSent()
		return nil
	}
	if u.isPageDirty || time.Since(u.headTime) >= beatInterval {
		return u.sendHead(ctx, false)
	}
	return nil
}

func (u *upload) stamp(kind string, seq uint64) stamp {
	return stamp{V: version, Kind: kind, Trail: u.last.Trail, Seq: seq, Time: time.Now().UTC(), Signer: u.signer}
}

func signedLine[Line interface{ stamped() stamp }](u *upload, line Line) []byte {
	object, _ := json.Marshal(line) // It holds only text, numbers and the present time.
	return append(u.sign(object), '\n')
}

func (u *upload) send(ctx context.Context, seen []mark, isStopped bool) error {
	compressed := encoder().EncodeAll(u.content, nil)
	s := segment{stamp: u.stamp(kindSegment, u.last.Seq+1), Prev: u.last.Hash, SHA256: hashOf(compressed), Pieces: append([]piece{}, u.pieces...), Seen: seen}
	first := signedLine(u, s)
	object := slices.Concat(first, compressed)
	err := u.insist(ctx, func(ctx context.Context) error {
		_, err := u.config.Bucket.Swap(ctx, s.name(), object, "")
		if !errors.Is(err, store.ErrChanged) {
			return err
		}
		// An earlier try may have landed after all.
		present, err := read(ctx, u.config.Bucket, s.name())
		if isFault(err) || err == nil && !bytes.Equal(present, object) {
			return store.ErrChanged
		}
		return err
	})
	if err != nil {
		return err
	}
	u.last = mark{s.Trail, s.Seq, hashOf(first[:len(first)-1])}
	if len(u.pieces) > 0 {
		u.filled = s.Seq
	}
	u.pieces, u.content = u.pieces[:0], u.content[:0]
	return u.sendHead(ctx, isStopped)
}

// sendHead comes last, so that all which a head counts is there.
func (u *upload) sendHead(ctx context.Context, isStopped bool) error {
	if err := u.sendIndex(ctx); err != nil {
		return err
	}
	return u.insist(ctx, func(ctx context.Context) error {
		h := head{stamp: u.stamp(kindHead, u.last.Seq), Hash: u.last.Hash, Filled: u.filled, Started: u.started, Stopped: isStopped}
		u.progress.stamp, u.headTime = u.stamp(kindProgress, u.last.Seq), time.Now()
		return u.config.Bucket.Put(ctx, headFolder+h.Trail, bytes.NewReader(append(signedLine(u, h), signedLine(u, u.progress)...)))
	})
}
