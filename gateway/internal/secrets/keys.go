package secrets

import "bytes"

const (
	// A form writes each space as a plus.
	keyLabel = `BEGIN[ +][A-Z0-9 +-]{0,40}(?:PRIVATE|SECRET)[ +]KEY(?:[ +]BLOCK)?[ +]?-{4,5}`
	// A label is followed by a key if minKeyLine characters of base64 come within maxKeyHeaders bytes.
	minKeyLine    = 40
	maxKeyHeaders = 500
	// maxKey is above the length of a PGP key with many subkeys.
	maxKey = 64 << 10
)

var (
	leadingLabel = lazily(`^` + keyLabel)
	anyLabel     = lazily(keyLabel)
	endLabel     = []byte("--END")
)

// measureArmoredKey passes over code and prose that only name the label.
func measureArmoredKey(text []byte) int {
	label := leadingLabel().Find(text[:min(len(text), 100)])
	if label == nil || !hasKeyLine(text[len(label):min(len(text), len(label)+maxKeyHeaders)]) {
		return 0
	}
	text = text[:measureRest(text)]
	if end := bytes.Index(text, endLabel); end >= 0 {
		return end + len(endLabel)
	}
	return len(text)
}

func measurePuTTYKey(text []byte) int {
	if !bytes.Contains(text[:min(len(text), 4<<10)], []byte("Private-Lines")) {
		return 0
	}
	return measureRest(text)
}

func measureRest(text []byte) int { return min(len(text), maxKey) }

// hasKeyLine tells base64 from the words of a form by how few pluses it has.
func hasKeyLine(text []byte) bool {
	length, pluses := 0, 0
	for _, c := range text {
		switch {
		case !isBase64[c] || c == '-' || c == '_':
			length, pluses = 0, 0
		case c == '+':
			pluses++
		default:
			length++
		}
		if length >= minKeyLine && pluses <= length/12 {
			return true
		}
	}
	return false
}
