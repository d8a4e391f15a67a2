package facts

import (
	"bytes"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

const maxPartHeader = 8 << 10

var (
	boundaryParameter = regexp.MustCompile(`(?i)boundary\s*=`)
	// Of what RFC 2046 allows, this leaves out the comma and the space, at which some parsers stop.
	plainBoundary = regexp.MustCompile(`^[\w'()+./:=?-]{1,200}$`)
	// Parsers disagree on backslashes and semicolons between quotes, and on percent signs in a name.
	disposition = regexp.MustCompile(`^form-data; ?name=(?:"([^"\\;%]*)"|([\w.-]+))` +
		`(; ?filename=(?:"([^"\\;]*)"|([\w.-]+))(?:; ?filename\*=(?i:utf-8)''([\w.%-]+))?)?$`)

	errBoundary    = errors.New("its Content-Type does not name one plain boundary")
	errParts       = errors.New("its parts are not each set off by the boundary on a line of its own, with nothing before the first or after the last")
	errDisposition = errors.New(`a part has no single Content-Disposition of the form: form-data; name="NAME"; filename="FILE", with no backslash or semicolon in either`)
)

// readParts accepts only what clients write. mime/multipart accepts more, and other parsers read that differently.
func (f *form) readParts(text []byte, boundary string) error {
	if !plainBoundary.MatchString(boundary) {
		return errBoundary
	}
	delimiter, lineEnd := []byte("--"+boundary), []byte("\r\n")
	rest, ok := bytes.CutPrefix(text, delimiter)
	for ok && f.step() {
		if string(bytes.TrimSuffix(rest, lineEnd)) == "--" {
			return nil
		}
		part, after, isEnded := bytes.Cut(rest, delimiter)
		part, startsLine := bytes.CutPrefix(part, lineEnd)
		part, endsLine := bytes.CutSuffix(part, lineEnd)
		if !isEnded || !startsLine || !endsLine {
			break
		}
		if err := f.readPart(part); err != nil {
			return err
		}
		rest = after
	}
	return errParts
}

func (f *form) readPart(part []byte) error {
	head, content, found := bytes.Cut(part, []byte("\r\n\r\n"))
	if len(head) > maxPartHeader {
		return fmt.Errorf("%w: a part's headers have at most %d bytes", ErrTooLarge, maxPartHeader)
	}
	// This pays for the copies that are made of the headers.
	if !found || !f.reserve(4*len(head)) {
		return errParts
	}
	header, err := partHeader(string(head), len(content))
	if err != nil {
		return err
	}
	match := disposition.FindStringSubmatch(header["content-disposition"])
	if match == nil {
		return errDisposition
	}
	name, isFile, filename, encodedFilename := match[1]+match[2], match[3] != "", match[4]+match[5], match[6]
	decoded, _ := url.PathUnescape(encodedFilename)
	switch {
	case !isFile && !namesOnlyUTF8(strings.ToLower(header["content-type"])):
		return errCharset
	case !isFile:
		return f.add([]byte(name), formValue{text: content})
	case filename == "" && len(content) > 0:
		return errors.New("a file has content but an empty name, so some servers take it for a field: name it")
	case encodedFilename != "" && decoded != filename:
		return errors.New("a file has two different names: leave out filename*")
	}
	return f.add([]byte(name), formValue{text: []byte(filename), isFile: true, size: len(content)})
}

// partHeader returns the headers by their names in lower case.
func partHeader(head string, size int) (map[string]string, error) {
	header := make(map[string]string, 4)
	for line := range strings.SplitSeq(head, "\r\n") {
		name, value, _ := strings.Cut(line, ":")
		name = lowerASCII(name)
		value = strings.Trim(value, " ")
		_, isRepeated := header[name]
		if isRepeated || strings.ContainsFunc(line, isInvisible) || !isPlainPartHeader(name, strings.ToLower(value), size) {
			return nil, errors.New("a part has a repeated or unusual header, a transfer encoding or parts of its own: send only Content-Disposition and Content-Type")
		}
		header[name] = value
	}
	return header, nil
}

func isPlainPartHeader(name, value string, size int) bool {
	switch name {
	case "content-disposition":
		return true
	case "content-type":
		// Some parsers search all of a part's headers for its name.
		return !strings.Contains(value, "multipart/") && !strings.Contains(value, "name") && !strings.Contains(value, ":")
	case "content-length":
		return value == strconv.Itoa(size)
	case "content-transfer-encoding":
		return value == "binary" || value == "8bit" || value == "7bit"
	}
	return false
}
