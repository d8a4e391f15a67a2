// Package listing reads the dates in a registry's list of a package's versions,
// and says which bytes to change so that some versions were never there.
//
// A list is read twice, since its dates may come last. Neither pass holds it whole.
package listing

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"time"
)

const (
	// maxReleases is several times what the largest public packages have.
	maxReleases = 100_000
	// maxText limits a version, a tag or a file's name.
	maxText = 1024
	// entryCost covers what is kept about one entry, apart from its text.
	entryCost = 512
	// reserveStep keeps the calls for room few.
	reserveStep = 32 << 10
)

// A Release is a version, or for Python one file of a version.
type Release struct {
	// Key is the version, or the file's name.
	Key string
	// Published is zero if the list gives no date.
	Published time.Time
	// IsHidden is for the caller to set.
	IsHidden bool
}

// A Listing is what one list says.
type Listing struct {
	Releases []Release
	// Edits returns the changes that remove the hidden releases.
	Edits func() Edits
	// Latest returns the version that npm's tag "latest" names once they are gone. It is nil for other kinds.
	Latest func() string

	// onFile is nil unless the files of a Python page are wanted.
	onFile   func(File) error
	reserve  func(int64) error
	reserved int64
}

// A Reader reads one kind of list. It calls reserve with the further bytes that it is about to hold.
type Reader func(source io.Reader, reserve func(int64) error) (*Listing, error)

func (l *Listing) hold(n int64) error {
	if n > l.reserved {
		if err := l.reserve(n + reserveStep); err != nil {
			return err
		}
		l.reserved += n + reserveStep
	}
	l.reserved -= n
	return nil
}

// keep pays for an entry that holds text.
func (l *Listing) keep(text string) error {
	if len(text) > maxText {
		return fmt.Errorf("it has a name of more than %d bytes", maxText)
	}
	return l.hold(entryCost + 2*int64(len(text)))
}

func (l *Listing) add(key string, published time.Time) error {
	if len(l.Releases) == maxReleases {
		return fmt.Errorf("it lists more than %d versions or files", maxReleases)
	}
	if err := l.keep(key); err != nil {
		return err
	}
	l.Releases = append(l.Releases, Release{Key: key, Published: published})
	return nil
}

func (l *Listing) isHidden(release int) bool { return l.Releases[release].IsHidden }

// ParseDate returns zero for what is no date, and for the placeholders that some registries give.
func ParseDate(text string) time.Time {
	// Python's JSON API and some mirrors leave out the zone, and mean UTC.
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05"} {
		if date, err := time.Parse(layout, text); err == nil && date.Year() > 1970 {
			return date.UTC()
		}
	}
	return time.Time{}
}

// A span is the bytes from start up to end.
type span struct{ start, end int64 }

type edit struct {
	span
	text string
}

// Edits are changes to parts of a list that do not overlap.
type Edits []edit

// cut removes the spans of the hidden releases.
func (l *Listing) cut(spans []span) (edits Edits) {
	for i, s := range spans {
		if l.isHidden(i) {
			edits = append(edits, edit{span: s})
		}
	}
	return edits
}

// Growth is how many bytes longer the list becomes.
func (e Edits) Growth() (n int64) {
	for _, one := range e {
		n += int64(len(one.text)) - (one.end - one.start)
	}
	return n
}

// Apply returns the changed list. source must give the bytes that were read before.
func (e Edits) Apply(source io.Reader) io.Reader {
	slices.SortFunc(e, func(a, b edit) int { return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(a.end, b.end)) })
	return &editor{source: source, edits: e}
}

type editor struct {
	source io.Reader
	offset int64
	edits  Edits
	// pending is what is left of the last edit's text.
	pending string
}

func (e *editor) Read(p []byte) (int, error) {
	for e.pending == "" && len(e.edits) > 0 && e.edits[0].start == e.offset {
		next := e.edits[0]
		if _, err := io.CopyN(io.Discard, e.source, next.end-next.start); err != nil {
			return 0, err
		}
		e.offset = next.end
		e.pending = next.text
		e.edits = e.edits[1:]
	}
	if e.pending != "" {
		n := copy(p, e.pending)
		e.pending = e.pending[n:]
		return n, nil
	}
	if len(e.edits) > 0 {
		p = p[:min(int64(len(p)), e.edits[0].start-e.offset)]
	}
	n, err := e.source.Read(p)
	e.offset += int64(n)
	return n, err
}

// A window pays for a parser's buffer, which holds what was read but is not yet parsed.
type window struct {
	source  io.Reader
	listing *Listing
	parsed  func() int64

	read, widest int64
}

// bufferGrowth covers a buffer that doubles, the old one beside it, and a copy of a value.
const bufferGrowth = 5

func (w *window) Read(p []byte) (int, error) {
	n, err := w.source.Read(p[:min(len(p), 8<<10)])
	w.read += int64(n)
	if width := w.read - w.parsed(); width > w.widest {
		if err := w.listing.hold(bufferGrowth * (width - w.widest)); err != nil {
			return 0, err
		}
		w.widest = width
	}
	return n, err
}
