// Package reading lists the ways in which servers could read one request, so
// that policy can judge them all.
package reading

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Max is the most readings that one request may have.
const Max = 64

// A path may have maxSegments in any reading, and its readings maxPathBytes together.
const (
	maxSegments  = 512
	maxPathBytes = 128 << 10
)

var errTooLong = fmt.Errorf("the path has more than %d segments, or its readings more than %d KiB together", maxSegments, maxPathBytes>>10)

// ErrTooMany refuses a request that is ambiguous past all honest use.
var ErrTooMany = fmt.Errorf("servers could read this request in more than %d ways", Max)

// RawPath returns the path as it was sent. Only bytes that cannot stand in a
// path are escaped, so that net/http writes the result out unchanged.
func RawPath(u *url.URL) string {
	if u.RawPath == "" {
		return u.EscapedPath()
	}
	var raw strings.Builder
	for _, c := range []byte(u.RawPath) {
		if c <= ' ' || c >= 0x7f || strings.IndexByte("\"#<>?\\^`{|}", c) >= 0 {
			fmt.Fprintf(&raw, "%%%02X", c)
		} else {
			raw.WriteByte(c)
		}
	}
	return raw.String()
}

// Join returns the path that segments spell.
func Join(segments []string) string { return "/" + strings.Join(segments, "/") }

// Segments returns the standard reading: split at slashes, then decoded once.
func Segments(rawPath string) []string {
	if rawPath == "/" || rawPath == "" {
		return []string{}
	}
	return decodeAgain(strings.Split(strings.TrimPrefix(rawPath, "/"), "/"))
}

// habits are what some servers do to a path and others do not.
var habits = []func([]string) []string{
	splitAt("/"), splitAt(`\`), dropParameters, mergeSlashes, decodeAgain,
}

// Paths returns the standard reading, then all that the habits of servers make
// of it, in any order and number.
func Paths(rawPath string) ([][]string, error) {
	if !strings.HasPrefix(rawPath, "/") {
		return nil, errors.New("the request's target is not a path")
	}
	if strings.Count(rawPath, "/") > maxSegments {
		return nil, errTooLong
	}
	readings := [][]string{Segments(rawPath)}
	if !strings.ContainsAny(rawPath, `%;\`) && !strings.Contains(rawPath, "//") {
		return readings, checkSegments(readings[0])
	}
	if !utf8.ValidString(Join(readings[0])) {
		return nil, errors.New("the path is not UTF-8")
	}
	// Servlet containers drop parameters before they decode.
	if early := Segments(Join(dropParameters(strings.Split(rawPath[1:], "/")))); !slices.Equal(early, readings[0]) {
		readings = append(readings, early)
	}
	for i := 0; i < len(readings); i++ {
		if err := checkSegments(readings[i]); err != nil {
			return nil, err
		}
		for _, habit := range habits {
			next := habit(readings[i])
			if len(next) == 1 && next[0] == "" {
				next = []string{}
			}
			if !slices.ContainsFunc(readings, func(known []string) bool { return slices.Equal(known, next) }) {
				readings = append(readings, next)
			}
		}
		if len(readings) > Max {
			return nil, ErrTooMany
		}
		if len(readings) > 1 && len(readings)*len(rawPath) > maxPathBytes {
			return nil, errTooLong
		}
	}
	return readings, nil
}

func checkSegments(segments []string) error {
	if len(segments) > maxSegments {
		return errTooLong
	}
	for _, segment := range segments {
		if segment == "." || segment == ".." {
			return errors.New("the path has a dot segment: send it resolved")
		}
		if strings.Contains(segment, "\x00") {
			return errors.New("the path has a NUL byte")
		}
	}
	return nil
}

func splitAt(separator string) func([]string) []string {
	return func(segments []string) []string {
		split := make([]string, 0, len(segments))
		for _, segment := range segments {
			split = append(split, strings.Split(segment, separator)...)
		}
		return split
	}
}

func dropParameters(segments []string) []string {
	bare := make([]string, len(segments))
	for i, segment := range segments {
		bare[i], _, _ = strings.Cut(segment, ";")
	}
	return bare
}

func mergeSlashes(segments []string) []string {
	merged := make([]string, 0, len(segments))
	for i, segment := range segments {
		if segment != "" || i == len(segments)-1 {
			merged = append(merged, segment)
		}
	}
	return merged
}

func decodeAgain(segments []string) []string {
	decoded := make([]string, len(segments))
	for i, segment := range segments {
		decoded[i] = Unescape(segment)
	}
	return decoded
}

// Unescape undoes percent-encoding once. It keeps a malformed escape as it is, as lenient servers do.
func Unescape(text string) string {
	if !strings.Contains(text, "%") {
		return text
	}
	out := make([]byte, 0, len(text))
	for i := 0; i < len(text); i++ {
		c := text[i]
		if c == '%' && i+2 < len(text) {
			if value, err := strconv.ParseUint(text[i+1:i+3], 16, 8); err == nil {
				c = byte(value)
				i += 2
			}
		}
		out = append(out, c)
	}
	return string(out)
}
