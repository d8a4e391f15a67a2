package carrier

import (
	"bytes"

	"github.com/go-json-experiment/json/jsontext"
)

// JSONStrings returns the decoded names and strings of a document, and whether it is valid.
func JSONStrings(document []byte) (texts []string, ok bool) {
	if !jsontext.Value(document).IsValid() {
		return nil, false
	}
	decoder := jsontext.NewDecoder(bytes.NewReader(document))
	for {
		token, err := decoder.ReadToken()
		if err != nil {
			return texts, true
		}
		if token.Kind() == '"' {
			texts = append(texts, token.String())
		}
	}
}
