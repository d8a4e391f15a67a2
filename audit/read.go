package audit

import (
	"container/heap"
	"errors"
	"io"
	"iter"
	"os"
	"path/filepath"

	"postern/audit/internal/disk"
	"postern/audit/internal/line"
)

// Read returns the records of an audit folder, or of one stream file, as a
// [Reader] orders them. It checks no proof: that is the job of [Verify]. The
// sequence goes on after a [*LineError], and ends after any other error.
func Read(dir string) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		reader, err := NewReader(dir, ReadOptions{})
		if err != nil {
			yield(Record{}, err)
			return
		}
		defer reader.Close()
		for {
			r, err := reader.Next()
			if errors.Is(err, io.EOF) {
				return
			}
			if err == nil {
				if !yield(*r, nil) {
					return
				}
			} else if _, skippable := errors.AsType[*LineError](err); !yield(Record{}, err) || !skippable {
				return
			}
		}
	}
}

// ReadOptions narrow what a [Reader] reads.
type ReadOptions struct {
	// Select, if set, is asked once for each stream whether to read it, and from
	// where. The zero Position is the start.
	Select func(sandbox string) (from Position, read bool)
}

// A Reader merges streams by time, and keeps each in its own order. It holds open
// only those that overlap in time, and leaves an unfinished last line unread.
type Reader struct {
	options ReadOptions
	// dir is empty when one stream is read.
	dir string
	// streams has a nil for each stream that is sealed or not wanted.
	streams map[string]*cursor
	queue   cursors
	// current gave the last record, and is on top of the queue.
	current    *cursor
	atEnd      bool
	done, size int64
}

// NewReader opens an audit folder, or one stream file and the files that continue it.
func NewReader(path string, options ReadOptions) (*Reader, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	r := &Reader{options: options, streams: map[string]*cursor{}}
	if info.IsDir() {
		r.dir = path
		return r, r.scan()
	}
	c := &cursor{dir: filepath.Dir(path), sandbox: filepath.Base(path), path: path, parts: []int{1}}
	if sandbox, part, ok := parsePartName(c.sandbox); ok {
		c.sandbox, c.path, c.parts = sandbox, "", []int{part}
		for next := part + 1; disk.Size(c.pathOf(next)) > 0; next++ {
			c.parts = append(c.parts, next)
		}
	}
	r.add(c)
	return r, r.scan()
}

func (r *Reader) add(c *cursor) {
	if r.options.Select != nil {
		var read bool
		c.at, read = r.options.Select(c.sandbox)
		if !read {
			r.streams[c.sandbox] = nil
			return
		}
	}
	if c.at.Part < c.parts[0] {
		c.at = Position{Part: c.parts[0]}
	}
	r.streams[c.sandbox] = c
}

// scan finds new streams, and queues each one that has something to read.
func (r *Reader) scan() error {
	if r.dir != "" {
		listed, err := listStreams(r.dir)
		if err != nil {
			return err
		}
		for sandbox, parts := range listed {
			if c, known := r.streams[sandbox]; !known {
				r.add(&cursor{dir: r.dir, sandbox: sandbox, parts: parts})
			} else if c != nil {
				c.parts = parts
			}
		}
	}
	for _, c := range r.streams {
		if c == nil {
			continue
		}
		// A copy looks ahead for the time. Any error comes again in its turn.
		ahead := *c
		err := ahead.advance()
		ahead.close()
		if !errors.Is(err, io.EOF) {
			c.time = ahead.time
			r.size += c.remaining()
			heap.Push(&r.queue, c)
		}
	}
	return nil
}

// Next returns the next record, which the call after it overwrites. The strings,
// slices and maps in it are the caller's to keep. After [io.EOF] it can be called
// again, for what has been written since.
func (r *Reader) Next() (*Record, error) {
	if r.atEnd {
		if err := r.scan(); err != nil {
			return nil, err
		}
		r.atEnd = false
	}
	if r.current != nil {
		r.current.line, r.current = nil, nil
	}
	for len(r.queue) > 0 {
		c := r.queue[0]
		if c.line != nil {
			r.current = c
			r.done += int64(len(c.line)) + 1
			return c.record, nil
		}
		switch err := c.advance(); {
		case err == nil:
			heap.Fix(&r.queue, 0)
		case errors.Is(err, io.EOF):
			heap.Pop(&r.queue)
			c.close()
			if c.sealed {
				r.streams[c.sandbox] = nil
			}
		default:
			return nil, err
		}
	}
	r.atEnd = true
	return nil, io.EOF
}

// Line returns the last record as it is stored, without its line feed and with
// fields that this version does not know. It is valid until the next call to Next,
// and safe to print: what a terminal would act on is escaped, whoever wrote it.
func (r *Reader) Line() []byte { return line.Escape(r.current.line) }

// Position returns the last record's stream, and the place after that record.
func (r *Reader) Position() (sandbox string, after Position) { return r.current.sandbox, r.current.at }

// Progress returns the bytes read so far, and all that are known to be there.
func (r *Reader) Progress() (done, total int64) { return r.done, max(r.done, r.size) }

// Close releases the files.
func (r *Reader) Close() {
	for _, c := range r.queue {
		c.close()
	}
}
