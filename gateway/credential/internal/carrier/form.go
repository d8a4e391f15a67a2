package carrier

import (
	"net/url"
	"slices"
	"strings"
)

// SwapInForm puts value in the first of fields that is just placeholder. Every
// name and value is escaped anew, so that a server which splits at semicolons,
// or reads the body as JSON whatever its type, finds value in no other field.
func SwapInForm(form []byte, fields []string, placeholder, value string) (swapped []byte, ok bool) {
	for pair := range strings.SplitSeq(string(form), "&") {
		rawName, rawValue, hasValue := strings.Cut(pair, "=")
		name, content := Unescape(rawName), Unescape(rawValue)
		if !ok && content == placeholder && slices.Contains(fields, name) {
			content = value
			ok = true
		}
		swapped = append(swapped, url.QueryEscape(name)...)
		if hasValue {
			swapped = append(swapped, "="+url.QueryEscape(content)...)
		}
		swapped = append(swapped, '&')
	}
	return swapped[:len(swapped)-1], ok
}
