package model

import "bytes"

const dataPrefix = "data:"

// An eventStream passes the data of server-sent events to a scanner.
type eventStream struct {
	// matched is how much of dataPrefix the line began with, or otherLine.
	matched int
	afterCR bool
}

const otherLine = -1

func (e *eventStream) write(p []byte, to *scanner) {
	// Each kind of line end is searched for once, so that the work is linear.
	nextLF, nextCR := -1, -1
	for start := 0; start < len(p); {
		if nextLF < start {
			nextLF = indexFrom(p, start, '\n')
		}
		if nextCR < start {
			nextCR = indexFrom(p, start, '\r')
		}
		end := min(nextLF, nextCR)
		if end > start {
			e.afterCR = false
			e.continueLine(p[start:end], to)
		}
		if end < len(p) {
			e.endLine(p[end], to)
		}
		start = end + 1
	}
}

// indexFrom returns len(p) if c is not found.
func indexFrom(p []byte, start int, c byte) int {
	if i := bytes.IndexByte(p[start:], c); i >= 0 {
		return start + i
	}
	return len(p)
}

func (e *eventStream) continueLine(text []byte, to *scanner) {
	if e.matched == otherLine {
		return
	}
	n := min(len(text), len(dataPrefix)-e.matched)
	if string(text[:n]) != dataPrefix[e.matched:e.matched+n] {
		e.matched = otherLine
		return
	}
	e.matched += n
	to.write(text[n:])
}

func (e *eventStream) endLine(end byte, to *scanner) {
	isEmpty := e.matched == 0
	endsCRLF := e.afterCR && end == '\n'
	if isEmpty && !endsCRLF {
		to.reset()
	}
	e.matched = 0
	e.afterCR = end == '\r'
}
