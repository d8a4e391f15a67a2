package audit

import (
	"crypto/ed25519"
	"fmt"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"postern/audit/internal/line"
)

// monitoredStreams is far above how many one host writes at once.
const monitoredStreams = 16384

// A Monitor checks one folder's chains and signatures line by line, as a copy of the folder arrives. It can start
// in the middle: a chain whose start it has not seen is checked from the first line that it does see. It keeps no
// record, and reads no policy or body. It is not safe for concurrent use.
type Monitor struct {
	key     ed25519.PublicKey
	ledger  chain
	streams *simplelru.LRU[string, *chain]
	record  Record
}

// A chain is how far a Monitor has got in the ledger or in a stream.
type chain struct {
	key     ed25519.PublicKey
	last    mark
	vouched uint64
	// end is the offset after the last line, in the part that last names.
	end      int64
	isBroken bool
}

// NewMonitor takes the key of the streams whose opening it will not see.
func NewMonitor(key ed25519.PublicKey) *Monitor {
	streams, _ := simplelru.NewLRU[string, *chain](monitoredStreams, nil) // The size is valid.
	return &Monitor{key: key, streams: streams}
}

// Add takes the line at offset in a file of the folder, without its line feed. It returns the record, which the
// next call overwrites, unless the line is the ledger's, is no record, or was added before. A stream has one finding at most.
func (m *Monitor) Add(file string, offset int64, text []byte) (*Record, *Finding) {
	if file == ledgerName {
		return nil, m.addEntry(offset, text)
	}
	sandbox, part, isStream := parsePartName(file)
	if !isStream {
		return nil, nil
	}
	c, isKnown := m.streams.Get(sandbox)
	if !isKnown {
		c = &chain{key: m.key}
		m.streams.Add(sandbox, c)
	}
	if part < c.last.Part || part == c.last.Part && offset < c.end {
		return nil, nil
	}
	r := &m.record
	isTrimmed := c.last.Part == 0 && part > 1
	if (!isKnown || isTrimmed) && decodeRecord(text, r) == nil {
		c.last = mark{Records: r.Seq - 1, Hash: r.Prev}
	}
	seq, fault := checkLink(text, r, sandbox, c.key, c.last, c.vouched)
	c.last, c.end = mark{part, r.Seq, line.Hash(text)}, offset+int64(len(text))+1
	if r.Kind.IsSigned() {
		c.vouched = r.Seq
	}
	if r.Sandbox != sandbox {
		r = nil
	}
	if fault == "" || c.isBroken {
		return r, nil
	}
	c.isBroken = true
	return r, &Finding{file, seq, fault}
}

func (m *Monitor) addEntry(offset int64, text []byte) *Finding {
	if offset < m.ledger.end {
		return nil
	}
	before := m.ledger.last
	m.ledger = chain{end: offset + int64(len(text)) + 1}
	e, err := parseEntry(text)
	if err != nil {
		return &Finding{File: ledgerName, Message: fmt.Sprintf("the entry at byte %d: %v", offset, err)}
	}
	m.ledger.last = mark{Records: e.Seq, Hash: line.Hash(text)}
	finding := m.apply(e)
	if before.Hash != "" && (e.Seq != before.Records+1 || e.Prev != before.Hash) {
		return &Finding{ledgerName, before.Records + 1, fmt.Sprintf(misplacedEntry, e.Seq)}
	}
	return finding
}

func (m *Monitor) apply(e entry) *Finding {
	switch e.Kind {
	case entryOpen:
		key, _ := line.Unhex(e.Key, ed25519.PublicKeySize)
		m.streams.Add(e.Sandbox, &chain{key: key, last: mark{Hash: m.ledger.last.Hash}})
	case entrySeal:
		c, isKnown := m.streams.Peek(e.Sandbox)
		m.streams.Remove(e.Sandbox)
		// One with no record here may have been pruned before it was copied.
		if isKnown && !c.isBroken && c.last.Records > 0 && c.last != e.mark {
			return &Finding{partName(e.Sandbox, c.last.Part), c.last.Records, "the stream ends here, and this is not the seal that the ledger lists"}
		}
	}
	return nil
}
