package listing

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Cargo reads a crate's file of a sparse index.
func Cargo(source io.Reader, reserve func(int64) error) (*Listing, error) {
	return readLines(source, reserve, func(line []byte) (string, time.Time, error) {
		var entry struct {
			Version string         `json:"vers"`
			Time    jsontext.Value `json:"pubtime"`
		}
		err := json.Unmarshal(line, &entry, lenient)
		return entry.Version, ParseDate(textOf(entry.Time)), err
	})
}

// GoList reads a module's list of versions, which has no dates.
func GoList(source io.Reader, reserve func(int64) error) (*Listing, error) {
	return readLines(source, reserve, func(line []byte) (string, time.Time, error) {
		version, _, _ := bytes.Cut(line, []byte(" "))
		return string(version), time.Time{}, nil
	})
}

// GoInfo reads the document about one version of a module, which is never changed.
func GoInfo(source io.Reader, reserve func(int64) error) (*Listing, error) {
	l := &Listing{reserve: reserve}
	var version, date string
	_, err := l.readDocument(source, func(d document, name string) (err error) {
		switch name {
		case "Version":
			version, err = d.text()
		case "Time":
			date, err = d.text()
		default:
			err = d.skip()
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	l.Edits = func() Edits { return nil }
	return l, l.add(version, ParseDate(date))
}

func readLines(source io.Reader, reserve func(int64) error, parse func(line []byte) (string, time.Time, error)) (*Listing, error) {
	l := &Listing{reserve: reserve}
	var lines []span
	var offset int64
	reader := bufio.NewReader(&window{source: source, listing: l, parsed: func() int64 { return offset }})
	for hasEnded := false; !hasEnded; {
		line, err := reader.ReadBytes('\n')
		hasEnded = errors.Is(err, io.EOF)
		if err != nil && !hasEnded {
			return nil, err
		}
		start := offset
		offset += int64(len(line))
		line = bytes.TrimSpace(line)
		if len(line) == 0 {
			continue
		}
		version, date, err := parse(line)
		if err != nil {
			return nil, err
		}
		if err := l.add(version, date); err != nil {
			return nil, err
		}
		lines = append(lines, span{start, offset})
	}
	l.Edits = func() Edits { return l.cut(lines) }
	return l, nil
}
