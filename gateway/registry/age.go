package registry

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/mod/module"

	"postern/gateway/registry/internal/protocol"
)

// An ageLimit says which versions are too new. The zero value hides none.
type ageLimit struct {
	minAge time.Duration
	asOf   time.Time
}

func (a ageLimit) isSet() bool { return a.minAge != 0 || !a.asOf.IsZero() }

// cutoff returns the last date that is shown now, and the flag that sets it.
func (a ageLimit) cutoff() (date time.Time, flag string) {
	date = time.Now().Add(-a.minAge)
	if !a.asOf.IsZero() && (a.minAge == 0 || a.asOf.Before(date)) {
		return a.asOf, "--as-of"
	}
	return date, "--min-age"
}

func (a ageLimit) String() string {
	cutoff, flag := a.cutoff()
	return fmt.Sprintf("%s allows only what was published by %s", flag, formatDate(cutoff))
}

func (a ageLimit) allows(published time.Time) bool {
	cutoff, _ := a.cutoff()
	return !published.IsZero() && !published.After(cutoff)
}

// check says why a version is refused, or is nil.
func (a ageLimit) check(subject string, published time.Time) error {
	switch {
	case a.allows(published):
		return nil
	case published.IsZero():
		return fmt.Errorf("the registry gives no date for %s, and %s", subject, a)
	}
	return fmt.Errorf("%s is too new: it was published at %s, and %s", subject, formatDate(published), a)
}

func formatDate(date time.Time) string { return date.UTC().Format(time.RFC3339) }

// HasDates reports whether the kind's protocol says when a version was published.
func (s Spec) HasDates() bool { return datedBy[s.Kind] != nil }

func (r *registry) hasDates() bool { return datedBy[r.protocol.Name] != nil }

// LimitAge hides the versions that are younger than minAge or later than asOf,
// either of which may be zero. It must be called before the gate is used, and
// warns of each kind of registry that has no dates.
func (g *Gate) LimitAge(minAge time.Duration, asOf time.Time, warn func(string)) error {
	limit := ageLimit{minAge, asOf}
	if !limit.isSet() {
		return nil
	}
	_, flag := limit.cutoff()
	var undated []string
	for _, r := range g.all() {
		if !r.hasDates() && !slices.Contains(undated, r.protocol.Name) {
			undated = append(undated, r.protocol.Name)
		}
	}
	noDates := fmt.Sprintf("%s does not hold for %s, whose protocol gives no dates", flag, strings.Join(undated, " or "))
	switch {
	case minAge < 0:
		return errors.New("--min-age cannot be negative")
	case g == nil:
		return fmt.Errorf("%s narrows a registry, but there is none: add --registry npm, pypi, go or cargo", flag)
	case !slices.ContainsFunc(g.registries, (*registry).hasDates):
		return fmt.Errorf("%s: remove it, or add --registry npm, pypi, go or cargo", noDates)
	case undated != nil:
		warn(noDates + ": versions of any age pass there")
	}
	if asOf.After(time.Now()) {
		warn("--as-of " + formatDate(asOf) + " is in the future, so it hides nothing yet")
	}
	g.age = limit
	return nil
}

func (a ageLimit) pin(pinned map[string]string) {
	if a.minAge != 0 {
		pinned["min-age"] = a.minAge.String()
	}
	if !a.asOf.IsZero() {
		pinned["as-of"] = a.asOf.UTC().Format(time.RFC3339Nano)
	}
}

// checkAge gives a request for one version its date, and refuses it if that is too late.
func (p *Pass) checkAge(ctx context.Context) error {
	g, fact := p.gate, p.Fact
	isOneVersion := fact.Version != "" || fact.Operation == protocol.Download
	if !isOneVersion && p.readsDates() {
		_, err := awaitTurn(ctx) // It lasts as long as the request.
		return err
	}
	if !isOneVersion || !p.registry.hasDates() {
		return nil
	}
	isRead, isNeeded := g.age.isSet(), g.age.isSet()
	if link := linkFrom(ctx); !isNeeded && link != nil {
		isRead, isNeeded = link.ReadsDates()
	}
	if !isRead {
		return nil
	}
	subject := strings.TrimSpace(fact.Name + " " + fact.Version)
	published, err := p.findDate(ctx)
	if err != nil && isNeeded {
		// Or a guest that can make this fail would escape a rule about the date.
		return fmt.Errorf("the date of %s is needed, and could not be learned: %w", subject, err)
	}
	if !published.IsZero() {
		fact.Published = formatDate(published)
	}
	// The answer is checked. It may be the 404 by which Go finds where a module's path ends.
	if !g.age.isSet() || published.IsZero() && p.document == goInfo {
		return nil
	}
	return g.age.check(subject, published)
}

// findDate returns zero if the registry has none.
func (p *Pass) findDate(ctx context.Context) (time.Time, error) {
	if p.Fact.Published != "" {
		// A request that had its date was redirected here.
		return time.Parse(time.RFC3339, p.Fact.Published)
	}
	release := p.release()
	if release == "" {
		return time.Time{}, nil
	}
	if known := p.gate.named.dates.get(p.listed(), release); !known.IsZero() {
		return known, nil
	}
	endTurn, err := awaitTurn(ctx)
	if err != nil {
		return time.Time{}, err
	}
	defer endTurn()
	return p.lookUpDate(ctx, release)
}

// release returns what the registry's lists call the version or file, or "" if they cannot have it.
func (p *Pass) release() string {
	fact := p.Fact
	switch fact.Ecosystem {
	case "pypi":
		// A file can be added to an old version.
		return strings.TrimSuffix(path.Base(p.url.Path), ".metadata")
	case "go":
		if module.CanonicalVersion(fact.Version) != fact.Version {
			return "" // A branch moves.
		}
	case "npm":
		if _, isLocked := p.gate.named.locked[key(p.url)]; isLocked && !p.isTarballOfItsVersion() {
			return ""
		}
	}
	return fact.Version
}

// isTarballOfItsVersion keeps a lockfile from giving a new file an old version's name.
func (p *Pass) isTarballOfItsVersion() bool {
	file := p.listed().readFile(p.url)
	folder, _, isNamed := strings.Cut(p.url.Path, "/"+p.Fact.Name+"/")
	return file != nil && file.Version == p.Fact.Version && isNamed && !strings.HasPrefix(path.Base(folder), "@")
}
