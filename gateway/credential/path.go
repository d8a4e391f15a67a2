package credential

import (
	"net/url"
	"slices"
	"strings"

	"postern/gateway/credential/internal/carrier"
	"postern/gateway/internal/reading"
)

// pathReadings adds to the target's paths the one of a server that splits before it decodes.
// Those paths do not show which slashes were escaped, and the swap counts segments as they were sent.
func (p *Plan) pathReadings() []string {
	segments := reading.Segments(p.url.EscapedPath())
	for i, segment := range segments {
		segments[i] = strings.ReplaceAll(segment, "/", "%2F")
	}
	return append(slices.Clip(p.target.Paths), reading.Join(segments))
}

// findInPath returns the named place at which every reading of the path has c's placeholder, or nil.
func (p *Plan) findInPath(c *credential) *carrier.PathPlace {
	for i, place := range c.pathPlaces {
		lacksIt := func(path string) bool {
			key, ok := place.Key(path, func(a, b string) bool { return a == b })
			return !ok || !c.isPlaceholder(key)
		}
		if len(p.target.Paths) > 0 && !slices.ContainsFunc(p.pathReadings(), lacksIt) {
			return &c.pathPlaces[i]
		}
	}
	return nil
}

// hasForeignKeyInPath reports whether any reading has something else than a placeholder at a named place.
func (p *Plan) hasForeignKeyInPath() bool {
	for _, c := range p.bound {
		for _, place := range c.pathPlaces {
			for _, path := range p.pathReadings() {
				if key, ok := place.Key(path, strings.EqualFold); ok && !isMasked(key) && !p.set.isPlaceholder(key) {
					return true
				}
			}
		}
	}
	return false
}

// swapInPath leaves the spelling of every other segment as it is.
func (u use) swapInPath(address *url.URL, value string) {
	place := u.inPath
	segments := strings.Split(address.EscapedPath(), "/")
	if place.Index >= len(segments) {
		return
	}
	segments[place.Index] = (&url.URL{Path: "/" + place.Before + value + place.After}).EscapedPath()[1:]
	address.RawPath = strings.Join(segments, "/")
	address.Path, _ = url.PathUnescape(address.RawPath) // Each part was escaped by net/url.
}
