package text

import (
	"bytes"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode returns a saved file with no byte order mark, and as UTF-8 if its mark said UTF-16.
// A file with no mark is returned as it is, not as a copy.
func Decode(file []byte) []byte {
	const lowestFirstByteOfAMark = 0xef
	if len(file) == 0 || file[0] < lowestFirstByteOfAMark {
		return file
	}
	decoded, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), file)
	if err != nil {
		return file
	}
	// A tool that takes the mark for text adds a second one when it saves the file.
	return bytes.TrimLeft(decoded, "\ufeff")
}

// Clean is [Decode] with LF line ends, and always returns a copy.
func Clean(file []byte) []byte {
	return bytes.ReplaceAll(Decode(file), []byte("\r\n"), []byte("\n"))
}
