package secrets

import "bytes"

// A pass searches one form of a text.
type pass struct {
	*search
	text []byte
	// Each archive is opened in only one pass: as it is, or else from base64.
	opensArchives, opensEncodedArchives bool
	// openedUntil is the end of the base64 that was decoded whole, for each offset of its groups of four.
	openedUntil [4]int
	spans       []span
}

func (p *pass) note(start, end int) {
	if p.wantsSpans {
		p.spans = append(p.spans, span{start, end})
	}
}

func (p *pass) matchShapes() {
	anchors, last := builtIn(), len(p.text)-3
	for i := 0; i < last && p.goOn(); {
		for end := min(i+stride, last); i < end && p.err == nil; {
			i = anchors.next(p.text, i, end)
			if i < end {
				i = p.tryAnchors(anchors.at(p.text[i:]), i)
			}
		}
	}
}

// tryAnchors returns the offset at which the search goes on.
func (p *pass) tryAnchors(anchors []anchor, at int) (next int) {
	next = at + 1
	for _, a := range anchors {
		switch {
		case !bytes.HasPrefix(p.text[at:], []byte(a.text)) || !p.seeks(a.kind) || !p.goOn():
		case a.isEncoded:
			next = max(next, p.tryEncoded(a, at-a.lead))
		case a.unwrap == nil:
			p.trySecret(a.shape, at)
		case p.opensArchives:
			next = max(next, p.tryArchive(a.shape, at))
		}
	}
	return next
}

func (p *pass) trySecret(s *shape, at int) {
	if s.isWord && continuesWord(p.text[:at]) {
		return
	}
	if length := s.measure(p.text[at:]); length > 0 {
		p.kinds[s.kind] = true
		p.note(at, at+length)
	}
}

// continuesWord reports whether before ends in a letter or digit that is no part of an escape such as \n.
func continuesWord(before []byte) bool {
	n := len(before)
	if n == 0 || n > 1 && before[n-2] == '\\' || n > 2 && before[n-3] == '%' {
		return false
	}
	return isBase64[before[n-1]] && !bytes.ContainsAny(before[n-1:], "+/-_")
}

// tryArchive returns the offset after the archive, if there is one.
func (p *pass) tryArchive(s *shape, at int) int {
	if !p.take(decoderCost) {
		return 0
	}
	f := inflater{search: p.search}
	length := s.unwrap(&f, p.text[at:])
	p.meter.Give(decoderCost)
	defer p.meter.Give(int64(cap(f.out)))
	if len(f.out) > 0 && p.scanInside(f.out) {
		p.note(at, len(p.text))
	}
	// What is not compressed, such as a file's name, can be a secret too.
	if length > 0 {
		packed := pass{search: p.search, text: p.text[at:min(at+length, len(p.text))]}
		packed.matchShapes()
		if len(packed.spans) > 0 {
			p.note(at, len(p.text))
		}
	}
	return at + length
}

// tryEncoded searches the base64 that starts at an offset. It returns the offset after all that it has dealt with.
func (p *pass) tryEncoded(a anchor, at int) int {
	isArchive := a.unwrap != nil
	if at < 0 || isArchive && !p.opensEncodedArchives || at < p.openedUntil[at%4] {
		return 0
	}
	run := p.text[at:]
	if !isArchive {
		run = run[:min(len(run), 6<<10)]
	}
	run = base64Run(run)
	if !p.take(2 * len(run)) {
		return 0
	}
	defer p.meter.Give(int64(2 * len(run)))
	if p.scanInside(decodeBase64(run)) {
		end := at + len(base64Run(p.text[at:]))
		p.note(at, end)
		return end
	}
	if isArchive {
		p.openedUntil[at%4] = at + len(run)
	}
	return 0
}

func (p *pass) matchPatterns() {
	for kind, pattern := range p.Patterns {
		// A regular expression cannot be interrupted, so it gets a piece at a time.
		for start := 0; start < len(p.text) && p.seeks(kind) && p.goOn(); start += stride {
			piece := p.text[start:min(start+stride+maxOwnMatch, len(p.text))]
			most := 1
			if p.wantsSpans {
				most = -1
			}
			for _, match := range pattern.FindAllIndex(piece, most) {
				p.kinds[kind] = true
				p.note(start+match[0], start+match[1])
			}
		}
	}
}
