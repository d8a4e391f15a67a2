package parse

import (
	"slices"

	"postern/gateway/internal/plain"
	"postern/gateway/internal/reading"
	"postern/policy"
)

// A maskedURL is a path and query that were masked whole. Once a secret is split
// into segments or parameters, decoded or cut short, no search finds it.
type maskedURL struct {
	// Each is empty if it holds no secret.
	rawPath, rawQuery string
}

// maskURL does not wait for the search for findings, which many a recorded request never reaches.
func (m Masks) maskURL(origin, rawPath, rawQuery string) (clean maskedURL) {
	mask := func(text string) string { return string(m.finder.Mask([]byte(text))) }
	path := mask(rawPath)
	if mask(origin+rawPath) != mask(origin)+path {
		// The secret starts in the host, as a webhook's does.
		path = "/" + masked
	}
	if path != rawPath {
		clean.rawPath = path
	}
	if query := mask(rawQuery); query != rawQuery {
		clean.rawQuery = query
	}
	if clean != (maskedURL{}) {
		m.hasFound.Store(true)
	}
	return clean
}

// MaskedPath returns the raw path of one of r's readings, without secrets.
func (r *Request) MaskedPath(in *policy.Input) string {
	if r.maskedURL.rawPath == "" {
		return in.RawPath
	}
	return plain.Shorten(r.maskedURL.rawPath, max(len(in.RawPath), maxLocatedPath))
}

// URLMask returns a function that masks each part of a reading's URL that holds some of a secret.
func (r *Request) URLMask() func(*policy.Input) *policy.Input {
	if r.maskedURL == (maskedURL{}) {
		return func(in *policy.Input) *policy.Input { return in }
	}
	segments, parameters := harmlessSegments(r.maskedURL.rawPath), harmlessParameters(r.maskedURL.rawQuery)
	return func(in *policy.Input) *policy.Input {
		clean := *in
		if r.maskedURL.rawPath != "" {
			clean.RawPath = r.MaskedPath(in)
			clean.Segments = segments.keep(in.Segments)
			clean.Path = reading.Join(clean.Segments)
		}
		if r.maskedURL.rawQuery != "" {
			clean.Query = parameters.keepQuery(in.Query)
		}
		return &clean
	}
}

// A partSet holds the parts of a URL that masking left whole.
type partSet map[string]bool

func (s partSet) add(parts ...string) {
	for _, part := range parts {
		s[reading.Text(part)] = true
	}
}

func (s partSet) keep(parts []string) []string {
	kept := slices.Clone(parts)
	for i, part := range parts {
		if !s[part] {
			kept[i] = masked
		}
	}
	return kept
}

func (s partSet) keepQuery(query map[string][]string) map[string][]string {
	kept := make(map[string][]string, len(query))
	for name, values := range query {
		if !s[name] {
			name = masked
		}
		kept[name] = append(kept[name], s.keep(values)...)
	}
	return kept
}

func harmlessSegments(maskedPath string) partSet {
	set := partSet{}
	paths, _ := reading.Paths(maskedPath) // A path that is refused has just the standard reading.
	for _, segments := range append(paths, reading.Segments(maskedPath)) {
		set.add(segments...)
	}
	return set
}

func harmlessParameters(maskedQuery string) partSet {
	set := partSet{}
	queries, _ := reading.Queries(maskedQuery) // Without them, all is masked.
	for _, query := range queries {
		for name, values := range query {
			set.add(name)
			set.add(values...)
		}
	}
	return set
}
