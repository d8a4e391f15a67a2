// Package carrier knows where HTTP requests carry credentials: which headers
// and query parameters, and in what shape.
package carrier

import (
	"bytes"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

var (
	// Headers whose names do not say what they hold.
	otherHeaders = []string{"x-honeycomb-team", "x-auth-email", "x-key", "fastly-key", "x-rapidapi-key", "x-jfrog-art-api"}
	// A header with one of these endings is a credential.
	headerEndings = []string{
		"authorization", "authentication", "auth", "token", "secret", "password", "jwt", "apikey", "apitoken",
		"authtoken", "accesstoken", "accesskey", "api-key", "access-key", "secret-key", "auth-key", "subscription-key",
		"license-key", "application-key", "app-key", "functions-key", "master-key", "admin-key", "private-key",
	}
	// With one of these words it is not: origins store it, reflect it or gave it out.
	notCredentialWords = []string{
		"meta", "metadata", "csrf", "xsrf", "idempotency", "idempotent", "continuation", "page", "next", "sync",
		"lock", "lease", "consistency", "correlation", "request", "trace", "routing", "resume", "cache", "captcha",
	}
	notCredentialHeaders = []string{"x-ms-session-token", "x-amz-client-token", "x-amzn-client-token"}

	// Parameter names are compared in lower case, without punctuation.
	parameters = []string{
		"token", "auth", "authorization", "secret", "password", "passwd", "jwt", "sig", "signature", "awsaccesskeyid",
		"googleaccessid", "xamzsignature", "xamzcredential", "xamzsecuritytoken", "xgoogsignature", "xgoogcredential",
	}
	parameterEndings = []string{
		"apikey", "apitoken", "accesstoken", "authtoken", "oauthtoken", "privatetoken", "jobtoken", "refreshtoken",
		"idtoken", "bearertoken", "clientsecret", "apisecret", "secretkey", "accesskey", "authkey", "subscriptionkey",
	}
)

// shortestKey is the length from which ?key= is taken for an API key and not
// for the key of a record.
const shortestKey = 16

// nameRoom is enough to fold an ordinary name on the stack.
const nameRoom = 64

// appendLower is [strings.ToLower] into a buffer.
func appendLower(room []byte, name string) []byte {
	for _, r := range name {
		switch {
		case r >= utf8.RuneSelf:
			room = utf8.AppendRune(room, unicode.ToLower(r))
		case 'A' <= r && r <= 'Z':
			room = append(room, byte(r-'A'+'a'))
		default:
			room = append(room, byte(r))
		}
	}
	return room
}

// foldHeader gives one spelling to names that CGI-style servers cannot tell apart.
func foldHeader(room []byte, name string) []byte {
	folded := appendLower(room, name)
	for i, b := range folded {
		if b == '_' {
			folded[i] = '-'
		}
	}
	return folded
}

func contains(names []string, name []byte) bool {
	return slices.ContainsFunc(names, func(other string) bool { return other == string(name) })
}

func hasSuffix(name []byte, suffix string) bool {
	return len(name) >= len(suffix) && string(name[len(name)-len(suffix):]) == suffix
}

// SameHeader reports whether a server may take a and b for one header.
func SameHeader(a, b string) bool {
	var roomA, roomB [nameRoom]byte
	return len(a) == len(b) && bytes.Equal(foldHeader(roomA[:0], a), foldHeader(roomB[:0], b))
}

// finalWords holds the last word of each known name and ending. One look-up in
// it settles nearly every header.
var finalWords = func() map[string]bool {
	words := map[string]bool{}
	for _, name := range slices.Concat(otherHeaders, headerEndings, []string{"cookie"}) {
		words[finalWord(name)] = true
	}
	return words
}()

func finalWord(name string) string {
	return name[max(strings.LastIndexByte(name, '-'), strings.LastIndexByte(name, '_'))+1:]
}

func hasKnownFinalWord(name string) bool {
	var room [nameRoom]byte
	return finalWords[string(appendLower(room[:0], finalWord(name)))]
}

func hasHeaderEnding(folded []byte) bool {
	return contains(otherHeaders, folded) || slices.ContainsFunc(headerEndings, func(ending string) bool {
		start := len(folded) - len(ending)
		return hasSuffix(folded, ending) && (start == 0 || folded[start-1] == '-')
	})
}

// IsHeader reports whether origins read the header as a credential.
func IsHeader(name string) bool {
	if !hasKnownFinalWord(name) {
		return false
	}
	var room [nameRoom]byte
	folded := foldHeader(room[:0], name)
	if !hasHeaderEnding(folded) || string(folded) == "proxy-authorization" || contains(notCredentialHeaders, folded) {
		return false
	}
	for len(folded) > 0 {
		var word []byte
		word, folded, _ = bytes.Cut(folded, []byte("-"))
		if contains(notCredentialWords, word) {
			return false
		}
	}
	return true
}

// IsSensitiveHeader reports whether the header may hold a secret of any kind.
// It is true for more names than [IsHeader].
func IsSensitiveHeader(name string) bool {
	if !hasKnownFinalWord(name) {
		return false
	}
	var room [nameRoom]byte
	folded := foldHeader(room[:0], name)
	return hasHeaderEnding(folded) || string(folded) == "cookie" || string(folded) == "set-cookie" ||
		hasSuffix(folded, "-customer-key") || hasSuffix(folded, "-encryption-key")
}

func foldParameter(name string) string {
	return strings.Map(func(r rune) rune {
		if strings.ContainsRune("-_.$[] ", r) {
			return -1
		}
		return r
	}, strings.ToLower(name))
}

// SameParameter reports whether a server may take a and b for one parameter.
func SameParameter(a, b string) bool { return foldParameter(a) == foldParameter(b) }

// IsSensitiveParameter reports whether the query parameter may hold a secret.
func IsSensitiveParameter(name string) bool {
	name = foldParameter(name)
	return name == "key" || slices.Contains(parameters, name) ||
		slices.ContainsFunc(parameterEndings, func(ending string) bool { return strings.HasSuffix(name, ending) })
}

// IsParameter reports whether origins read the parameter as a credential.
func IsParameter(name, value string) bool {
	if foldParameter(name) == "key" {
		return len(value) >= shortestKey && !strings.ContainsAny(value, "/: ")
	}
	return IsSensitiveParameter(name)
}
