package registry

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/mod/semver"
	"golang.org/x/sync/errgroup"

	"postern/gateway/internal/leased"
	"postern/gateway/internal/memory"
	"postern/gateway/registry/internal/listing"
)

const (
	// Each version in a Go module's list takes a request for its date.
	maxGoVersions = 5000
	goLookups     = 8
	// lookupCost covers a lookup's buffers. One lookup at a time can use those of the request that waits for it.
	lookupCost = 64 << 10
)

// rewind makes a successful answer what it would have been at the cutoff. The
// answer to a lookup is only learned from.
func (p *Pass) rewind(response *http.Response) error {
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the registry answered %d, where its whole document is needed", response.StatusCode)
	}
	if response.Request.Method == http.MethodHead {
		setBody(response, http.NoBody, -1, func() {})
		return nil
	}
	if p.document == npmLatest {
		return p.serveLatest(response, npmPackage, npmVersion)
	}
	held, err := holdBody(response)
	if err != nil {
		return err
	}
	p.holdsAnswer = true
	isPassedOn, err := p.rewindHeld(response, held)
	if !isPassedOn {
		held.release()
	}
	return err
}

// rewindHeld reports whether the response's new body reads held, and so will release it.
func (p *Pass) rewindHeld(response *http.Response, held *heldBody) (isPassedOn bool, err error) {
	ctx := leased.ContextOf(response)
	list, size, err := p.readList(ctx, held)
	if err != nil {
		return false, fmt.Errorf("read the registry's metadata for its dates: %w", err)
	}
	if err := p.markHidden(ctx, list); err != nil {
		return false, err
	}
	if p.lookup != nil && p.lookup.kept == nil {
		p.lookup.latest = p.latestIn(list)
		response.Body = leased.NewBody(held.raw(), response.Body, held.release)
		return true, nil
	}
	if !slices.ContainsFunc(list.Releases, isShown) && p.document != goList {
		held.release()
		return false, p.serveNone(response, list)
	}
	p.noticeUndated(ctx, list)
	content, err := held.decoded()
	if err != nil {
		return false, err
	}
	edits := list.Edits()
	setBody(response, edits.Apply(content), size+edits.Growth(), held.release)
	return true, nil
}

func isShown(r listing.Release) bool { return !r.IsHidden }

func isUndated(r listing.Release) bool { return r.Published.IsZero() }

// readList learns the dates and URLs in a document, and returns its decoded size too.
func (p *Pass) readList(ctx context.Context, held *heldBody) (*listing.Listing, int64, error) {
	content, err := held.decoded()
	if err == nil {
		err = held.work.Take(scannerCost)
	}
	if err != nil {
		return nil, 0, err
	}
	var source io.Reader = content
	if p.namesURLs() && p.document != pypiProject {
		// Hidden files are learned too, so that their refusal can give the date.
		source = &scanner{source: content, pass: p}
	}
	read := readers[p.document]
	if p.lookup != nil && p.lookup.onFile != nil {
		read = listing.PyPIFiles(func(file listing.File) error { return p.lookup.onFile(p, file) })
	}
	list, err := read(source, held.work.Take)
	if err != nil {
		return nil, 0, err
	}
	memory.From(ctx).PaceBytes(ctx, content.size)
	for _, release := range list.Releases {
		// A proxy answers for v2.0.0 with v2.0.0+incompatible.
		if p.document == goInfo {
			release.Key = p.release()
		}
		if !isUndated(release) && release.Key != "" {
			p.gate.named.dates.add(p.listed(), release.Key, release.Published)
		}
	}
	return list, content.size, nil
}

func (p *Pass) markHidden(ctx context.Context, list *listing.Listing) (err error) {
	switch {
	case p.document == goList:
		err = p.dateGoVersions(ctx, list.Releases)
	case p.document == pypiPage && p.lookup == nil:
		err = p.datePythonFiles(ctx, list.Releases)
	}
	if err != nil {
		return fmt.Errorf("the dates of %s are needed, and could not be learned: %w", p.Fact.Name, err)
	}
	for i, release := range list.Releases {
		list.Releases[i].IsHidden = !p.gate.age.allows(release.Published)
	}
	return nil
}

func (p *Pass) dateGoVersions(ctx context.Context, releases []listing.Release) error {
	if len(releases) > maxGoVersions {
		return fmt.Errorf("it has more than %d versions: ask for one by its number", maxGoVersions)
	}
	lease, atOnce := memory.From(ctx), 1
	for atOnce < min(goLookups, len(releases)) && lease.TryTake(memory.Optional, lookupCost) {
		atOnce++
	}
	defer lease.Give(memory.Optional, int64(atOnce-1)*lookupCost)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
	for i, release := range releases {
		if ctx.Err() != nil {
			break
		}
		if semver.IsValid(release.Key) {
			group.Go(func() (err error) {
				releases[i].Published, err = p.lookUpDate(ctx, release.Key)
				return err
			})
		}
	}
	return group.Wait()
}

// datePythonFiles is for HTML, and for JSON from before PEP 700.
func (p *Pass) datePythonFiles(ctx context.Context, releases []listing.Release) error {
	sources := datedBy["pypi"]
	if p.hasAskedForJSON {
		sources = sources[1:]
	}
	for p.recallDates(releases) && len(sources) > 0 {
		// Many indexes have no JSON API, and say so in many ways. The files then stay hidden.
		if err := p.learnFrom(ctx, sources[0], ""); err != nil && sources[0] != pypiProject {
			return err
		}
		sources = sources[1:]
	}
	return nil
}

// recallDates gives releases the dates that are known, and reports whether a file still has none.
func (p *Pass) recallDates(releases []listing.Release) (isAnyMissing bool) {
	for i, release := range releases {
		if known := p.gate.named.dates.get(p.listed(), release.Key); known.After(release.Published) {
			releases[i].Published = known
		}
	}
	return slices.ContainsFunc(releases, p.lacksDate)
}

// lacksDate is false of a page's links to anything but files.
func (p *Pass) lacksDate(r listing.Release) bool {
	return isUndated(r) && (p.document != pypiPage || p.registry.protocol.Read(r.Key) != nil)
}

func (p *Pass) latestIn(list *listing.Listing) (latest string) {
	if list.Latest != nil {
		return list.Latest()
	}
	for _, release := range list.Releases {
		if p.document == goList && isShown(release) && isPreferred(release.Key, latest) {
			latest = release.Key
		}
	}
	return latest
}

// isPreferred is Go's choice of the latest version: a release goes before any pre-release.
func isPreferred(version, other string) bool {
	isRelease := semver.Prerelease(version) == ""
	if other != "" && isRelease != (semver.Prerelease(other) == "") {
		return isRelease
	}
	return semver.Compare(version, other) > 0
}

// serveLatest answers with the document about the latest version that the list shows.
func (p *Pass) serveLatest(response *http.Response, list, one document) error {
	ctx := leased.ContextOf(response)
	versions := p.newLookup(list, "")
	if _, err := p.run(ctx, versions); err != nil {
		return err
	}
	if versions.latest == "" {
		p.serveError(response, http.StatusNotFound, fmt.Sprintf("%s has no version with a date that is early enough: %s", p.Fact.Name, p.gate.age))
		return nil
	}
	latest := p.newLookup(one, versions.latest)
	latest.kept = leased.NewBytes(ctx, memory.Stream)
	isFound, err := p.run(ctx, latest)
	if !isFound {
		latest.kept.Release()
		return cmp.Or(err, fmt.Errorf("the registry lists %s %s, but has no document about it", p.Fact.Name, versions.latest))
	}
	setBody(response, bytes.NewReader(latest.body), int64(len(latest.body)), latest.kept.Release)
	return nil
}

// serveNone answers for a document that has nothing left to show.
func (p *Pass) serveNone(response *http.Response, list *listing.Listing) error {
	age, name := p.gate.age, p.Fact.Name
	switch {
	case p.document == goLatest:
		return p.serveLatest(response, goList, goInfo)
	case p.document == goInfo:
		only := list.Releases[0]
		p.serveError(response, http.StatusForbidden, fmt.Sprint(age.check(name+" "+only.Key, only.Published)))
	case slices.ContainsFunc(list.Releases, p.lacksDate):
		p.serveError(response, http.StatusForbidden, fmt.Sprintf("the registry gives no dates for %s, and %s", name, age))
	default:
		// At the cutoff, the package did not exist.
		p.serveError(response, http.StatusNotFound, fmt.Sprintf("%s has no version that is old enough: %s", name, age))
	}
	return nil
}

// serveError tells the operator too, since few clients show the reason.
func (p *Pass) serveError(response *http.Response, status int, reason string) {
	notice(leased.ContextOf(response), reason)
	p.refusal = reason
	body := "Postern: " + reason + "\n"
	response.Header = http.Header{"Content-Type": {"text/plain; charset=utf-8"}, "X-Content-Type-Options": {"nosniff"}}
	if p.Fact.Ecosystem == "npm" {
		encoded, _ := json.Marshal(map[string]string{"error": strings.TrimSpace(body)}) // Strings always encode.
		body = string(encoded)
		response.Header.Set("Content-Type", "application/json")
	}
	response.StatusCode = status
	setBody(response, strings.NewReader(body), int64(len(body)), func() {})
}

// Refusal says why [Pass.Inspect] put an error in the place of the registry's answer, or is "".
func (p *Pass) Refusal() string { return p.refusal }

func (p *Pass) noticeUndated(ctx context.Context, list *listing.Listing) {
	if at := slices.IndexFunc(list.Releases, p.lacksDate); at >= 0 {
		notice(ctx, fmt.Sprintf("the registry gives no date for some versions of %s, so they are hidden: the first is %.80q", p.Fact.Name, list.Releases[at].Key))
	}
}

func notice(ctx context.Context, line string) {
	if link := linkFrom(ctx); link != nil {
		link.Notice(line)
	}
}

// setBody replaces the content, and drops every header that describes the old one or lets a cache keep it.
func setBody(response *http.Response, content io.Reader, length int64, release func()) {
	header := http.Header{"Cache-Control": {"no-store"}}
	for _, name := range []string{"Content-Type", "X-Content-Type-Options", "Date"} {
		if values := response.Header[name]; values != nil {
			header[name] = values
		}
	}
	if length >= 0 {
		header.Set("Content-Length", strconv.FormatInt(length, 10))
	}
	response.Header = header
	response.Trailer = nil
	response.ContentLength = length
	response.Body = leased.NewBody(content, response.Body, release)
}
