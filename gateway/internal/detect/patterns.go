package detect

import (
	"strings"
	"time"

	"golang.org/x/net/publicsuffix"
)

// A burst is burstSize refusals within burstWindow.
const (
	burstSize   = 20
	burstWindow = 10 * time.Second
)

// bursts finds bursts of refusals.
type bursts struct {
	recent [burstSize - 1]time.Time
	next   int
}

// add reports whether the refusal at now completes a burst.
func (b *bursts) add(now time.Time) bool {
	oldest := b.recent[b.next]
	b.recent[b.next] = now
	b.next = (b.next + 1) % len(b.recent)
	return !oldest.IsZero() && now.Sub(oldest) <= burstWindow
}

// An honest name may hold one account's id, of up to 32 hex digits.
const (
	encodedInName   = 48
	encodedInDomain = 320
	namesInDomain   = 200
	maxNames        = 20_000
)

// tunnels finds names that carry data.
type tunnels struct {
	seen    map[string]bool
	domains map[string]domainUse
}

type domainUse struct{ names, encoded int }

// add returns the name's domain, and whether its names now look like a DNS tunnel.
func (t *tunnels) add(name string) (domain string, isTunnel bool) {
	domain, err := publicsuffix.EffectiveTLDPlusOne(name)
	if err != nil || t.seen[name] {
		return domain, false
	}
	if t.seen == nil || len(t.seen) >= maxNames {
		t.seen, t.domains = map[string]bool{}, map[string]domainUse{}
	}
	encoded, use := encodedLength(strings.TrimSuffix(name, domain)), t.domains[domain]
	use = domainUse{use.names + 1, use.encoded + encoded}
	t.seen[name] = true
	t.domains[domain] = use
	return domain, encoded >= encodedInName || use.encoded >= encodedInDomain || use.names >= namesInDomain
}

// encodedLength counts the characters in runs that are unlike words.
func encodedLength(labels string) (total int) {
	for run := range strings.FieldsFuncSeq(labels, func(r rune) bool { return r == '.' || r == '-' }) {
		if len(run) >= 24 || len(run) >= 12 && strings.ContainsAny(run, "0123456789") {
			total += len(run)
		}
	}
	return total
}
