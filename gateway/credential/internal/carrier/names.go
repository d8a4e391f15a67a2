// Package carrier knows where HTTP requests carry credentials: which headers
// and query parameters, and in what shape.
package carrier

import (
	"slices"
	"strings"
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

// fold gives one spelling to names that CGI-style servers cannot tell apart.
func fold(header string) string { return strings.ReplaceAll(strings.ToLower(header), "_", "-") }

// SameHeader reports whether a server may take a and b for one header.
func SameHeader(a, b string) bool { return len(a) == len(b) && fold(a) == fold(b) }

func hasHeaderEnding(folded string) bool {
	return slices.Contains(otherHeaders, folded) || slices.ContainsFunc(headerEndings, func(ending string) bool {
		rest, ok := strings.CutSuffix(folded, ending)
		return ok && (rest == "" || rest[len(rest)-1] == '-')
	})
}

// IsHeader reports whether origins read the header as a credential.
func IsHeader(name string) bool {
	name = fold(name)
	if !hasHeaderEnding(name) || name == "proxy-authorization" || slices.Contains(notCredentialHeaders, name) {
		return false
	}
	for word := range strings.SplitSeq(name, "-") {
		if slices.Contains(notCredentialWords, word) {
			return false
		}
	}
	return true
}

// IsSensitiveHeader reports whether the header may hold a secret of any kind.
// It is true for more names than [IsHeader].
func IsSensitiveHeader(name string) bool {
	name = fold(name)
	return hasHeaderEnding(name) || name == "cookie" || name == "set-cookie" ||
		strings.HasSuffix(name, "-customer-key") || strings.HasSuffix(name, "-encryption-key")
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
