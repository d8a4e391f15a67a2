// Package hostname gives every spelling of a host one form, so that rules,
// lookups, dialling and the audit log all speak of the same name.
package hostname

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"golang.org/x/net/idna"
)

const (
	maxName  = 253
	maxLabel = 63
	// A Unicode name shrinks when it is mapped, but never by more than this.
	maxSpelling = 4 * maxName
)

// Underscores (SRV names) and labels such as "r3---sn" are common, so the
// strict host name rules are off and checkLabels applies looser ones.
var profile = idna.New(idna.MapForLookup(), idna.BidiRule(), idna.StrictDomainName(false), idna.CheckHyphens(false))

// Canonical returns host in lower-case ASCII with no trailing dot. An IP
// address in any spelling that inet_aton or a URL parser accepts comes back in
// the form of [netip.Addr.String], with no brackets.
func Canonical(host string) (string, error) {
	if len(host) > maxSpelling {
		return "", fmt.Errorf("a host name has at most %d characters", maxName)
	}
	name, err := canonical(host)
	if err != nil {
		return "", fmt.Errorf("%q is not a host name: %w", host, err)
	}
	return name, nil
}

func canonical(host string) (string, error) {
	if strings.Contains(host, ":") {
		return canonicalIPv6(host)
	}
	name := host
	if !isPlain(name) {
		var err error
		name, err = profile.ToASCII(host)
		if err != nil {
			return "", err
		}
		// Two spellings must not stay apart because one needs a second pass.
		if again, err := profile.ToASCII(name); err != nil || again != name {
			return "", errors.New("it has no stable ASCII form")
		}
	}
	name = strings.TrimSuffix(name, ".")
	if err := checkLabels(name); err != nil {
		return "", err
	}
	if isNumber(name[strings.LastIndexByte(name, '.')+1:]) {
		return canonicalIPv4(name)
	}
	return name, nil
}

func isNameByte(c byte) bool {
	return 'a' <= c && c <= 'z' || '0' <= c && c <= '9' || c == '-' || c == '_' || c == '.'
}

// isPlain reports whether IDNA processing would leave name as it is.
func isPlain(name string) bool {
	for i := range len(name) {
		if !isNameByte(name[i]) {
			return false
		}
	}
	return !strings.Contains(name, "xn--")
}

func checkLabels(name string) error {
	if len(name) > maxName {
		return fmt.Errorf("it is longer than %d characters", maxName)
	}
	for label := range strings.SplitSeq(name, ".") {
		if label == "" || len(label) > maxLabel {
			return fmt.Errorf("each part needs 1 to %d characters", maxLabel)
		}
	}
	for i := range len(name) {
		if !isNameByte(name[i]) {
			return fmt.Errorf("it contains %q", name[i])
		}
	}
	return nil
}

func canonicalIPv6(host string) (string, error) {
	if strings.HasPrefix(host, "[") && strings.HasSuffix(host, "]") {
		host = host[1 : len(host)-1]
	}
	addr, err := netip.ParseAddr(host)
	if err != nil || addr.Zone() != "" {
		return "", errors.New("it has a colon but is no IPv6 address")
	}
	return addr.Unmap().String(), nil
}

func isNumber(label string) bool {
	if digits, ok := strings.CutPrefix(label, "0x"); ok {
		return strings.Trim(digits, "0123456789abcdef") == ""
	}
	return strings.Trim(label, "0123456789") == ""
}

// canonicalIPv4 reads one to four decimal, octal or hex numbers, of which the
// last fills all remaining bytes.
func canonicalIPv4(name string) (string, error) {
	errNoAddress := errors.New("it ends in a number but is no IPv4 address")
	parts := strings.Split(name, ".")
	if len(parts) > 4 {
		return "", errNoAddress
	}
	var value uint64
	for i, part := range parts {
		bits := 8
		if i == len(parts)-1 {
			bits = 8 * (4 - i)
		}
		n, err := strconv.ParseUint(part, 0, bits)
		if err != nil || !isNumber(part) {
			return "", errNoAddress
		}
		value = value<<bits | n
	}
	return netip.AddrFrom4([4]byte{byte(value >> 24), byte(value >> 16), byte(value >> 8), byte(value)}).String(), nil
}

// Split reads "host" or "host:port" and returns the canonical host. The port
// is 0 if there is none.
func Split(authority string) (host string, port uint16, err error) {
	host = authority
	if i := strings.LastIndexByte(authority, ':'); i >= 0 && !strings.HasSuffix(authority, "]") {
		host = authority[:i]
		if strings.Contains(host, ":") && !strings.HasPrefix(host, "[") {
			return "", 0, fmt.Errorf("%.300q has too many colons: write an IPv6 address in brackets", authority)
		}
		n, err := strconv.ParseUint(authority[i+1:], 10, 16)
		if err != nil || n == 0 {
			return "", 0, fmt.Errorf("%.300q has no valid port: use a number from 1 to 65535", authority)
		}
		port = uint16(n)
	}
	host, err = Canonical(host)
	return host, port, err
}

// Join is the reverse of [Split].
func Join(host string, port uint16) string {
	if strings.Contains(host, ":") {
		host = "[" + host + "]"
	}
	if port == 0 {
		return host
	}
	return host + ":" + strconv.Itoa(int(port))
}

// Origin returns scheme://host, with the port unless it is the scheme's own.
func Origin(scheme, host string, port uint16) string {
	if port == DefaultPort(scheme) {
		port = 0
	}
	return scheme + "://" + Join(host, port)
}

// DefaultPort returns the port of "http" or "https", and 0 for other schemes.
func DefaultPort(scheme string) uint16 {
	switch scheme {
	case "http":
		return 80
	case "https":
		return 443
	}
	return 0
}
