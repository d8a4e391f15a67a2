// Package shape makes placeholders that pass a client's check of a key's form.
// A secret only selects one of the forms here: none of its text is copied.
package shape

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"regexp"
	"strings"
)

// mark is in every placeholder, so that a person can tell one from a key.
const mark = "postern"

// Plain returns 40 characters that no escaping changes.
func Plain() string { return mark + "_" + hex.EncodeToString(random(16)) }

// A family is the keys that start with one of some public prefixes.
type family struct {
	// prefixes have spaces between them. Of two that fit, the first counts.
	prefixes string
	rest     func() string
}

var families = []family{
	{"ghp_ gho_ ghu_ ghs_ npm_", marked(36)},
	{"ghr_", marked(76)},
	{"github_pat_", func() string { return marked(22)() + "_" + letters(59) }},
	{"AIza", marked(35)},
	{"hf_", marked(34)},
	{"gsk_", marked(52)},
	{"sk_live_ sk_test_ rk_live_ rk_test_", marked(99)},
	{"xoxb- xoxp- xapp- glpat- pypi- dckr_pat_ lin_api_ ntn_ xai- pplx- tvly- ya29.", Plain},
	{"sk-ant-api03- sk-ant-oat01- sk-ant-admin01- sk-ant- sk-proj- sk-svcacct- sk-admin- sk-or-v1- sk-", Plain},
}

var (
	webToken = regexp.MustCompile(`^eyJ[\w-]+\.eyJ[\w-]+\.[\w-]*$`)
	botToken = regexp.MustCompile(`^\d{5,16}:[\w-]{30,}$`)
)

// Like returns a new placeholder in the form of secret, or a [Plain] one if that form is not known.
func Like(secret string) string {
	switch {
	case webToken.MatchString(secret):
		return newWebToken()
	case botToken.MatchString(secret):
		return "1000000000:" + marked(35)()
	}
	for _, f := range families {
		for prefix := range strings.FieldsSeq(f.prefixes) {
			if strings.HasPrefix(secret, prefix) {
				return prefix + f.rest()
			}
		}
	}
	return Plain()
}

// newWebToken returns a JWT that no key has signed. It expires in 2100, so that no client tries to refresh it.
func newWebToken() string {
	encode := base64.RawURLEncoding.EncodeToString
	header := fmt.Appendf(nil, `{"kid":%q,"alg":"HS256","typ":"JWT"}`, mark)
	claims := fmt.Appendf(nil, `{"iss":%q,"sub":%q,"iat":1700000000,"exp":4102444800}`, mark, Plain())
	// The last character holds spare bits, which strict decoders want to be zero.
	signature := marked(42)() + "A"
	return encode(header) + "." + encode(claims) + "." + signature
}

func marked(length int) func() string {
	return func() string { return mark + letters(length-len(mark)) }
}

// letters are in the alphabet of every family.
func letters(n int) string {
	text := random(n)
	for i, b := range text {
		text[i] = 'a' + b%26
	}
	return string(text)
}

func random(n int) []byte {
	bytes := make([]byte, n)
	_, _ = rand.Read(bytes) // It never fails.
	return bytes
}
