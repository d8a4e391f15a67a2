package carrier

import (
	"encoding/base64"
	"regexp"
	"slices"
	"strings"
)

// Slot stands for a placeholder in the values given to [OnlySlots]. No valid
// header holds it.
const Slot = "\x00"

var (
	// "Bearer X", "Token token=X", "X:X" and the like, or a scheme with no value.
	onlySlots = regexp.MustCompile(`^(?:(?:[A-Za-z][A-Za-z0-9-]{0,23} +)?(?:[A-Za-z_]{1,16}=)?"?\x00(?::\x00)?"?|(?i:bearer|basic|token)|)$`)
	// Some hosts take a key as the user name, whatever the password is.
	keyAsUsername = regexp.MustCompile(`^(?:gh[pousr]_|github_pat_|gl[a-z]{2,4}-|[sr]k[-_]|xox[a-z]-|hf_|npm_|eyJ)\S{16,}$|^[0-9a-f]{40}$`)
	// What hosts ask for as the password when the key is the user name.
	fillerPasswords = []string{"", "x", "x-oauth-basic", "api_token", "api", "token"}
)

// DecodeBasic returns the "user:password" in a Basic header value.
func DecodeBasic(value string) (login string, ok bool) {
	const scheme = "basic "
	if len(value) < len(scheme) || !strings.EqualFold(value[:len(scheme)], scheme) {
		return "", false
	}
	decoded, err := base64.RawStdEncoding.DecodeString(strings.Trim(value[len(scheme):], " ="))
	return string(decoded), err == nil
}

// EncodeBasic is the reverse of [DecodeBasic].
func EncodeBasic(login string) string {
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(login))
}

// OnlySlots reports whether a header value has no room for a key beside its slots.
func OnlySlots(value string) bool { return onlySlots.MatchString(strings.TrimSpace(value)) }

// OnlySlotsInLogin is [OnlySlots] for a decoded Basic login.
func OnlySlotsInLogin(login string) bool {
	user, password, _ := strings.Cut(login, ":")
	if password == Slot {
		return user == Slot || !strings.Contains(user, Slot) && !keyAsUsername.MatchString(user)
	}
	return (user == Slot || user == "") && slices.Contains(fillerPasswords, strings.ToLower(password))
}

// InSubprotocol reports whether a Sec-WebSocket-Protocol value holds a key,
// which is how browser clients get around having no headers.
func InSubprotocol(value string) bool {
	value = strings.ToLower(value)
	return slices.ContainsFunc([]string{"api-key", "bearer", "access_token", "authorization"}, func(mark string) bool {
		return strings.Contains(value, mark)
	})
}
