package workspace

import (
	"bytes"
	"encoding/base64"
	"maps"
	"net/url"
	"slices"
)

// secrets holds each secret in the forms in which files store one.
type secrets []secretForm

type secretForm struct {
	credential string
	bytes      []byte
}

// minEncoded keeps the Base64 of a short secret from matching by chance.
const minEncoded = 12

func newSecrets(values map[string][]byte) secrets {
	var all secrets
	for _, credential := range slices.Sorted(maps.Keys(values)) {
		value := bytes.TrimSpace(values[credential])
		if len(value) == 0 {
			continue
		}
		forms := [][]byte{
			value,
			[]byte(url.QueryEscape(string(value))),
			bytes.ReplaceAll(value, []byte("\n"), []byte("\r\n")),
			bytes.ReplaceAll(value, []byte("\n"), []byte(`\n`)), // a key inside JSON
			bytes.Join(bytes.Split(value, nil), []byte{0}),      // UTF-16, in either byte order
		}
		// Inside longer Base64, as in Basic credentials, it starts at one of three offsets.
		for skip := 0; skip < 3 && len(value) >= minEncoded; skip++ {
			whole := value[skip : skip+(len(value)-skip)/3*3]
			forms = append(forms, base64.StdEncoding.AppendEncode(nil, whole), base64.URLEncoding.AppendEncode(nil, whole))
		}
		slices.SortFunc(forms, bytes.Compare)
		for _, form := range slices.CompactFunc(forms, bytes.Equal) {
			all = append(all, secretForm{credential, form})
		}
	}
	return all
}

func (s secrets) find(data []byte) (credential string, found bool) {
	for _, form := range s {
		if bytes.Contains(data, form.bytes) {
			return form.credential, true
		}
	}
	return "", false
}

// A secretWatch is a writer that notes whether a secret passes.
type secretWatch struct {
	search func(chunk []byte) (credential string, found bool)
	found  bool
}

func (w *secretWatch) Write(chunk []byte) (int, error) {
	_, found := w.search(chunk)
	w.found = w.found || found
	return len(chunk), nil
}

// search returns find for the successive chunks of one file.
func (s secrets) search() func(chunk []byte) (credential string, found bool) {
	longest := 0
	for _, form := range s {
		longest = max(longest, len(form.bytes))
	}
	var tail []byte
	return func(chunk []byte) (string, bool) {
		if len(tail) > 0 {
			if credential, found := s.find(slices.Concat(tail, chunk[:min(len(chunk), longest)])); found {
				return credential, true
			}
		}
		tail = append(tail, chunk[max(0, len(chunk)-longest):]...)
		tail = tail[max(0, len(tail)-longest):]
		return s.find(chunk)
	}
}
