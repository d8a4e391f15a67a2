package board

import "iter"

const (
	// A read has a resource, its folder, and its content before and after decompression.
	keysPerRead = 4
	// maxReaders is how many of the newest reads of one thing a late write is compared with.
	maxReaders = 256
)

// recentReads is a ring of the last reads, which are numbered from 1. A nil one remembers none.
type recentReads struct {
	ring  []linkedRead
	count uint64
	// newest has the number of the last read of each key.
	newest map[uint64]uint64
}

type linkedRead struct {
	read
	links [keysPerRead]link
}

// A link leads to the read of the same key before this one.
type link struct{ hash, before uint64 }

func (l *recentReads) at(number uint64) *linkedRead { return &l.ring[(number-1)%remembered] }

func (l *recentReads) add(keys []key, r read) {
	if l == nil {
		return
	}
	l.count++
	if len(l.ring) < remembered {
		l.ring = append(l.ring, linkedRead{})
	}
	slot := l.at(l.count)
	for _, old := range slot.links {
		if l.newest[old.hash]+remembered == l.count {
			delete(l.newest, old.hash)
		}
	}
	*slot = linkedRead{read: r}
	for i, k := range keys {
		slot.links[i] = link{k.hash, l.newest[k.hash]}
		l.newest[k.hash] = l.count
	}
}

// of yields the reads of a key, the newest first.
func (l *recentReads) of(hash uint64) iter.Seq[read] {
	return func(yield func(read) bool) {
		if l == nil {
			return
		}
		number := l.newest[hash]
		for range maxReaders {
			if number == 0 || number+remembered <= l.count || !yield(l.at(number).read) {
				return
			}
			for _, next := range l.at(number).links {
				if next.hash == hash {
					number = next.before
					break
				}
			}
		}
	}
}
