package trail

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"strings"
)

var (
	// firstPrev stands for the segment before a trail's first.
	firstPrev = strings.Repeat("0", 64)

	errOtherFolder = errors.New("the audit folder is not the one that was copied")
)

// progress is the second line of a head. It says how far the folder has been copied.
type progress struct {
	stamp
	// Ledger is the offset after the last entry copied, which starts at LastEntry and has LastHash.
	Ledger    int64  `json:"ledger"`
	LastEntry int64  `json:"last_entry"`
	LastHash  string `json:"last_hash"`
	// Page is the page of the index that is being filled.
	Page int `json:"page"`
	// Open has the streams that may still grow.
	Open map[string]*openStream `json:"open"`
}

type openStream struct {
	// Part counts the stream's files from 1, and Offset is in that file.
	Part   int   `json:"part"`
	Offset int64 `json:"offset"`
	place
}

func (h head) readProgress() (progress, error) {
	p, err := parseSigned[progress](headFolder+h.Trail, h.progress, kindProgress, h.Trail)
	if err == nil && (p.Key != h.Key || p.Seq != h.Seq) {
		err = faultIn(headFolder+h.Trail, "its two lines do not belong together")
	}
	return p, err
}

// ownTrail returns "" until this server has begun one for the folder.
func (c *Copier) ownTrail() string {
	content, _ := io.ReadAll(io.NewSectionReader(c.lock, 0, 128)) // Then a new trail begins.
	name := strings.TrimSpace(string(content))
	if !isName(name) || serverOf(name) != c.signer.Server {
		return ""
	}
	return name
}

// resume goes on with the folder's trail, if the store and the folder agree about it. Otherwise that trail stays as it
// is, and the whole folder goes to a new one.
func (c *Copier) resume(ctx context.Context) (*upload, error) {
	if name := c.ownTrail(); name != "" {
		u := newUpload(c, name)
		err := u.findEnd(ctx)
		if err == nil {
			err = u.checkLedger()
		}
		if !isFault(err) && !errors.Is(err, errOtherFolder) {
			return u, err
		}
		c.config.Notice("the audit trail " + name + " ends here, and a new one begins: " + err.Error())
	}
	name := c.signer.Server + "/" + strings.ToLower(rand.Text()[:16])
	_, err := c.lock.WriteAt([]byte(name+strings.Repeat(" ", 80-len(name))+"\n"), 0)
	return newUpload(c, name), errors.Join(err, c.lock.Sync())
}

// findEnd may leave the progress behind the last segment, after a crash. Then some bytes are copied twice.
func (u *upload) findEnd(ctx context.Context) error {
	bucket, trail := u.config.Bucket, u.last.Trail
	h, err := readHead(ctx, bucket, trail)
	if err == nil {
		err = u.takeUp(ctx, h)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for {
		s, err := readSegment(ctx, bucket, trail, u.last.Seq+1)
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return err
		}
		if err := s.checkFollows(u.last.Hash, u.signer.Key); err != nil {
			return err
		}
		u.last = mark{trail, s.Seq, s.hash}
	}
}

func (u *upload) takeUp(ctx context.Context, h head) (err error) {
	if h.Signer != u.signer {
		return faultIn(headFolder+h.Trail, "another key signed it")
	}
	u.last, u.filled = h.mark(), h.Filled
	u.progress, err = h.readProgress()
	if err != nil {
		return err
	}
	u.page, err = read(ctx, u.config.Bucket, pageName(h.Trail, u.progress.Page))
	return err
}
