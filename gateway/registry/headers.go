package registry

import (
	"crypto/sha256"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
)

// Nothing that the guest wrote freely travels on, since a registry may store or show it.
var (
	knownType = regexp.MustCompile(`^(?:\*/\*|text/(?:html|plain|\*)|application/(?:json|xml|octet-stream|vnd\.npm\.install-v1\+json|` +
		`vnd\.pypi\.simple\.(?:v1|latest)\+(?:json|html)|vnd\.oci\.image\.(?:manifest|index)\.v1\+json|` +
		`vnd\.docker\.distribution\.manifest\.(?:v1|v2|list\.v2)\+(?:json|prettyjws)))(?:; ?q=[01](?:\.\d{1,2})?)?$`)
	oneRange = regexp.MustCompile(`^bytes=\d{0,13}-\d{0,13}$`)
)

const maxAccepted = 12

// Trim leaves in a request's header only what the protocol needs.
func (p *Pass) Trim(header http.Header) {
	sent := maps.Clone(header)
	clear(header)
	// Some registries turn away a client with no name.
	header.Set("User-Agent", "postern")
	var accepted []string
	for entry := range strings.SplitSeq(strings.Join(sent["Accept"], ","), ",") {
		entry = strings.TrimSpace(entry)
		if len(accepted) < maxAccepted && knownType.MatchString(entry) && !slices.Contains(accepted, entry) {
			accepted = append(accepted, entry)
		}
	}
	if accepted != nil {
		header.Set("Accept", strings.Join(accepted, ", "))
	}
	if token, ok := strings.CutPrefix(sent.Get("Authorization"), "Bearer "); ok && p.gate.named.tokens.Contains(sha256.Sum256([]byte(token))) && p.url.Host == p.registry.base.Host {
		header.Set("Authorization", "Bearer "+token)
	}
	// What the gate reads or checks, it needs whole.
	if p.readsDates() {
		p.askForDates(header)
		return
	}
	if p.namesURLs() {
		header.Set("Accept-Encoding", "gzip")
		return
	}
	if p.hashes != nil {
		return
	}
	if since, err := http.ParseTime(sent.Get("If-Modified-Since")); err == nil {
		header.Set("If-Modified-Since", since.Format(http.TimeFormat))
	}
	if wanted := sent.Get("Range"); oneRange.MatchString(wanted) && sent.Get("If-Range") == "" {
		header.Set("Range", wanted)
	}
}
