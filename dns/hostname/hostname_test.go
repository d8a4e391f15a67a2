package hostname_test

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"postern/dns/hostname"
	"postern/test/want"
)

func TestSpellings(t *testing.T) {
	for given, canonical := range map[string]string{
		"API.Example.": "api.example", "Bücher.example": "xn--bcher-kva.example", "ａ。example": "a.example", "_srv._tcp.example": "_srv._tcp.example",
		"0x7f.1": "127.0.0.1", "2130706433": "127.0.0.1", "0177.0.0.1": "127.0.0.1", "::FFFF:127.0.0.1": "127.0.0.1",
	} {
		got, err := hostname.Canonical(given)
		want.NoError(t, err)
		want.Equal(t, got, canonical)
	}
	for _, bad := range []string{"", ".", "a..example", "a b", "a/b", "a\x00.example", "1.2.3.256", strings.Repeat("a", 64) + ".example", "fe80::1%eth0"} {
		_, err := hostname.Canonical(bad)
		want.Error(t, err)
	}
}

func checkName(given string) error {
	name, err := hostname.Canonical(given)
	if err != nil {
		return nil //nolint:nilerr // A refusal is always safe.
	}
	if again, err := hostname.Canonical(name); again != name || strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789.:_-") != "" {
		return fmt.Errorf("%q became %q, and then %q (%w)", given, name, again, err)
	}
	return nil
}

func checkAuthority(given string) error {
	host, port, err := hostname.Split(given)
	if err != nil {
		return nil //nolint:nilerr // A refusal is always safe.
	}
	if host2, port2, err := hostname.Split(hostname.Join(host, port)); host2 != host || port2 != port {
		return fmt.Errorf("%q is %s and %d, and then %s and %d (%w)", given, host, port, host2, port2, err)
	}
	return checkName(host)
}

var pieces = []string{"a", "B", ".", "。", "ü", "ß", "xn--", "0x", "7f", "1", "08", "-", ":", "::", "[", "]", ":443", "@", "%2e", "\u00ad", "１"}

func TestNamesAndAuthoritiesHaveOneForm(t *testing.T) {
	want.Always(t, 5000, func(t *rapid.T) {
		given := want.Pieces(pieces...).Draw(t, "given")
		if name, authority := checkName(given), checkAuthority(given); name != nil || authority != nil {
			t.Fatal(name, authority)
		}
	})
}

func TestAWildcardMatchesOnlyWholeLabelsBelowIt(t *testing.T) {
	pattern, err := hostname.ParsePattern("*.a.example")
	want.NoError(t, err)
	want.Always(t, 1000, func(t *rapid.T) {
		prefix, port := want.Pieces("x", "a", "x.").Draw(t, "prefix"), rapid.SampledFrom([]uint16{80, 443, 22}).Draw(t, "port")
		if pattern.Match(prefix+"a.example", port) != (strings.HasSuffix(prefix, ".") && port != 22) {
			t.Fatal("wrong match")
		}
	})
}

func FuzzName(f *testing.F) {
	f.Add("Bücher.example.")
	f.Fuzz(func(t *testing.T, given string) { want.NoError(t, checkName(given)) })
}

func FuzzAuthority(f *testing.F) {
	f.Add("[::1]:443")
	f.Fuzz(func(t *testing.T, given string) { want.NoError(t, checkAuthority(given)) })
}
