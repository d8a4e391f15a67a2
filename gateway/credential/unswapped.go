package credential

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
)

// maxWatched is how much of a body or a WebSocket is searched for a placeholder that was not swapped.
const maxWatched = 64 << 10

// A Notifier takes lines for the operator.
type Notifier interface{ Notice(line string) }

// A spot is a kind of place at which a placeholder is swapped only if its credential names it.
type spot int

const (
	pathSpot spot = iota
	querySpot
	headerSpot
	bodySpot
	messageSpot
	spots
)

// The advice never quotes the request, or a guest could suggest a place from which it can read the secret back.
var spotAdvice = [spots]struct{ where, example string }{
	pathSpot:    {"the path", "placeholder_paths: [/bot<key>]"},
	querySpot:   {"the query", "query: api_key"},
	headerSpot:  {"a header", "placeholder_headers: [X-Login]"},
	bodySpot:    {"the body", "placeholder_fields: [api_key]"},
	messageSpot: {"a WebSocket message", "placeholder_messages: [auth.token]"},
}

func (p *Plan) noteUnswapped(to Notifier, c *credential, at spot) {
	if c.noticed[at].Swap(true) {
		return
	}
	to.Notice(fmt.Sprintf("the placeholder of %s went to %s unswapped, in %s: if that host reads its key there, name the place on the credential in the config file, as in `%s`",
		c.name, p.target.origin(), spotAdvice[at].where, spotAdvice[at].example))
}

func (p *Plan) withholds(c *credential) bool {
	return slices.ContainsFunc(p.uses, func(u use) bool { return u.credential == c && u.withheld })
}

// NoteUnswapped tells of a placeholder that is still in out after [Plan.Attach],
// once for each credential and kind of place. It may replace the body. A request
// that got the credential in its URL or headers is searched only in its path.
func (p *Plan) NoteUnswapped(out *http.Request, to Notifier) {
	for _, u := range p.uses {
		if u.spec.Env != "" && !u.withheld && u.inPath == nil && strings.Contains(out.URL.Path, u.placeholders[0]) {
			p.noteUnswapped(to, u.credential, pathSpot)
		}
	}
	for _, c := range p.awaited {
		if p.withholds(c) {
			continue
		}
		core := string(c.core())
		if strings.Contains(out.URL.Path, core) {
			p.noteUnswapped(to, c, pathSpot)
		}
		if strings.Contains(out.URL.RawQuery, core) {
			p.noteUnswapped(to, c, querySpot)
		}
		for _, values := range out.Header {
			if holdsPlaceholder(values, c.placeholders[0]) {
				p.noteUnswapped(to, c, headerSpot)
			}
		}
	}
	if out.Body == nil {
		return
	}
	if w := p.watch(to, bodySpot); w != nil {
		out.Body = readCloser{io.TeeReader(out.Body, w), out.Body}
	}
}

// WatchMessages returns a writer for the content that leaves on the request's
// WebSocket, which does as [Plan.NoteUnswapped] does, or nil if there is no need.
func (p *Plan) WatchMessages(to Notifier) io.Writer { return p.watch(to, messageSpot) }

func (p *Plan) watch(to Notifier, at spot) io.Writer {
	var all []io.Writer
	for _, c := range p.awaited {
		if !c.noticed[at].Load() && !p.withholds(c) {
			all = append(all, &watcher{core: c.core(), left: maxWatched, found: func() { p.noteUnswapped(to, c, at) }})
		}
	}
	if all == nil {
		return nil
	}
	return io.MultiWriter(all...)
}

// A watcher searches the start of a stream.
type watcher struct {
	core  []byte
	left  int
	found func()
	// tail is the end of what came before.
	tail []byte
}

func (w *watcher) Write(p []byte) (int, error) {
	piece := p[:min(len(p), w.left)]
	w.left -= len(piece)
	w.tail = append(w.tail, piece[:min(len(piece), len(w.core))]...)
	if bytes.Contains(w.tail, w.core) || bytes.Contains(piece, w.core) {
		w.found()
	}
	last := w.tail
	if len(piece) > len(w.core) {
		last = piece
	}
	w.tail = append(w.tail[:0], last[max(0, len(last)-len(w.core)):]...)
	return len(p), nil
}
