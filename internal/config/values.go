package config

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"postern/dns/hostname"
	"postern/gateway/credential"
)

// A setter is a flag's value. It never shows what it was set to, which may be secret.
type setter struct {
	set      func(string) error
	repeated bool
}

func (s setter) Set(text string) error { return s.set(text) }
func (setter) String() string          { return "" }
func (setter) Type() string            { return "value" }

func one[T any](field *T, parse func(string) (T, error)) pflag.Value {
	return setter{set: func(text string) (err error) {
		*field, err = parse(text)
		return err
	}}
}

func many[T any](field *[]T, parse func(string) (T, error)) pflag.Value {
	return setter{repeated: true, set: func(text string) error {
		value, err := parse(text)
		if err == nil {
			*field = append(*field, value)
		}
		return err
	}}
}

// parseText refuses an empty value, which is mostly a shell variable that was not set.
func parseText(text string) (string, error) {
	if strings.TrimSpace(text) == "" {
		return "", errors.New("the value is empty")
	}
	return text, nil
}

func parseChoice(choices ...string) func(string) (string, error) {
	return func(text string) (string, error) {
		choice := strings.ToLower(strings.TrimSpace(text))
		if !slices.Contains(choices, choice) {
			return "", fmt.Errorf("%q is unknown: use one of %s", text, strings.Join(choices, ", "))
		}
		return choice, nil
	}
}

func parseCount(text string) (int, error) {
	n, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil || n < 1 || n > math.MaxInt32 {
		return 0, fmt.Errorf("%q is not a whole number above zero", text)
	}
	return n, nil
}

var sizeForm = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?(?:([kmgt])(?:i?b)?|b)$`)

// ParseSize reads K, M, G and T as powers of 1024. It wants a unit, since
// other tools read a bare number as bytes or as megabytes.
func ParseSize(text string) (int64, error) {
	match := sizeForm.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if match == nil {
		return 0, fmt.Errorf("%q is not a size: write a number and a unit, such as 512M or 2G", text)
	}
	size, _ := strconv.ParseFloat(match[1], 64) // Too many digits give infinity, which is refused below.
	if match[2] != "" {
		size *= math.Pow(1024, float64(strings.Index("kmgt", match[2])+1))
	}
	if size < 1 || size > 1<<50 {
		return 0, fmt.Errorf("%q is out of range: use 1B to 1024T", text)
	}
	return int64(size), nil
}

func parseDuration(text string) (time.Duration, error) {
	d, err := time.ParseDuration(strings.ToLower(strings.TrimSpace(text)))
	if err != nil || d <= 0 {
		return 0, fmt.Errorf("%q is not a length of time: write a number above zero and a unit, such as 90s, 10m or 2h", text)
	}
	return d, nil
}

var variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

func parseVariableName(text string) (string, error) {
	if !variableName.MatchString(text) {
		return "", errors.New("a variable's name has only letters, digits and _")
	}
	return text, nil
}

func parseVariable(text string) (Pair, error) {
	name, value, given := strings.Cut(text, "=")
	if _, err := parseVariableName(name); err != nil {
		return Pair{}, fmt.Errorf("write NAME=VALUE or NAME: %w", err)
	}
	if !given {
		value, given = os.LookupEnv(name)
		if !given {
			return Pair{}, errors.New("this host has no variable of that name: export it, or write NAME=VALUE")
		}
	}
	return Pair{name, value}, nil
}

func parseLabel(text string) (Pair, error) {
	const maxLabel = 1024
	name, value, _ := strings.Cut(text, "=")
	name = strings.TrimSpace(name)
	if name == "" || !strings.Contains(text, "=") || len(text) > maxLabel {
		return Pair{}, fmt.Errorf("write KEY=VALUE, in at most %d bytes", maxLabel)
	}
	return Pair{name, value}, nil
}

func parseSecret(text string) (Secret, error) {
	name, spec, err := credential.ParseSecret(text)
	return Secret{name, spec}, err
}

func parseTunnel(text string) (hostname.Pattern, error) {
	pattern, err := hostname.ParsePattern(text)
	if err == nil && pattern.Port == 0 {
		err = fmt.Errorf("a tunnel needs a port, as in %s:22", pattern)
	}
	return pattern, err
}

func parseResolver(text string) (netip.AddrPort, error) {
	text = strings.TrimSpace(text)
	if addr, err := netip.ParseAddr(text); err == nil {
		return netip.AddrPortFrom(addr, 53), nil
	}
	address, err := netip.ParseAddrPort(text)
	if err != nil || address.Port() == 0 {
		return netip.AddrPort{}, fmt.Errorf("%q is not an IP address and port, such as 192.0.2.53:53", text)
	}
	return address, nil
}

// parseURL does not repeat the text, which may hold a password.
func parseURL(text string) (*url.URL, error) {
	address, err := url.Parse(strings.TrimSpace(text))
	if err != nil || hostname.DefaultPort(address.Scheme) == 0 || address.Hostname() == "" {
		return nil, errors.New("write an http:// or https:// URL, with special characters in a password percent-encoded")
	}
	return address, nil
}

func parseURLText(text string) (string, error) {
	address, err := parseURL(text)
	if err != nil {
		return "", err
	}
	return address.String(), nil
}

func parseProxy(text string) (*url.URL, error) {
	if !strings.Contains(text, "://") {
		text = "http://" + strings.TrimSpace(text)
	}
	return parseURL(text)
}

func parsePort(text string) (Port, error) {
	host, guest, both := strings.Cut(text, ":")
	if !both {
		guest = host
	}
	hostPort, hostErr := strconv.ParseUint(host, 10, 16)
	guestPort, guestErr := strconv.ParseUint(guest, 10, 16)
	if hostErr != nil || guestErr != nil || guestPort == 0 {
		return Port{}, fmt.Errorf("%q is not PORT or HOST_PORT:GUEST_PORT; it always opens on loopback", text)
	}
	return Port{uint16(hostPort), uint16(guestPort)}, nil
}
