package listing

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"golang.org/x/mod/semver"
)

// maxTags bounds the searches for where tags move to.
const maxTags = 2000

// A packument is npm's document about a package.
type packument struct {
	*Listing
	members, versions, times, tags []item
	// tagged has the version of each tag.
	tagged []string
	dates  map[string]time.Time
}

// NPM reads a full packument. An abbreviated one has no dates.
func NPM(source io.Reader, reserve func(int64) error) (*Listing, error) {
	p := &packument{Listing: &Listing{reserve: reserve}, dates: map[string]time.Time{}}
	var err error
	p.members, err = p.readDocument(source, p.readMember)
	if err != nil {
		return nil, err
	}
	for i, release := range p.Releases {
		p.Releases[i].Published = p.dates[release.Key]
	}
	p.Edits = p.edits
	p.Latest = p.latest
	return p.Listing, nil
}

func (p *packument) readMember(d document, name string) (err error) {
	switch name {
	case "versions":
		p.versions, err = d.object(func(version string) error {
			if err := d.skip(); err != nil {
				return err
			}
			return p.add(version, time.Time{})
		})
	case "time":
		p.times, err = d.object(func(version string) error {
			date, err := d.text()
			p.dates[version] = ParseDate(date)
			return err
		})
	case "dist-tags":
		p.tags, err = d.object(func(string) error { return p.readTag(d) })
	default:
		err = d.skip()
	}
	return err
}

func (p *packument) readTag(d document) error {
	if len(p.tagged) == maxTags {
		return fmt.Errorf("it has more than %d tags", maxTags)
	}
	version, err := d.text()
	if err != nil {
		return err
	}
	p.tagged = append(p.tagged, version)
	return p.keep(version)
}

// shown returns the versions that are left.
func (p *packument) shown() versionSet {
	shown := versionSet{has: map[string]bool{}, ascending: map[string][]string{}}
	for _, release := range p.Releases {
		if !release.IsHidden {
			shown.has[release.Key] = true
			shown.ascending[channel(release.Key)] = append(shown.ascending[channel(release.Key)], "v"+release.Key)
		}
	}
	for _, versions := range shown.ascending {
		semver.Sort(versions)
	}
	return shown
}

func (p *packument) latest() string {
	at := slices.IndexFunc(p.tags, func(tag item) bool { return tag.name == "latest" })
	if at < 0 {
		return p.shown().highest()
	}
	return p.shown().moveTag("latest", p.tagged[at])
}

func (p *packument) edits() Edits {
	shown := p.shown()
	edits := slices.Concat(remove(p.versions, p.isHidden), p.editTags(shown), p.editTimes(shown))
	hidesAny := slices.ContainsFunc(p.Releases, func(r Release) bool { return r.IsHidden })
	return append(edits, remove(p.members, func(i int) bool {
		switch p.members[i].name {
		case "_id", "name", "versions", "time", "dist-tags":
			return false
		case "stagedVersions":
			return true
		}
		// The readme and the rest are copied from the newest version.
		return hidesAny
	})...)
}

func (p *packument) editTags(shown versionSet) (edits Edits) {
	moved := make([]string, len(p.tags))
	for i, tag := range p.tags {
		moved[i] = shown.moveTag(tag.name, p.tagged[i])
		if moved[i] != "" && moved[i] != p.tagged[i] {
			edits = append(edits, replace(tag, moved[i]))
		}
	}
	return append(edits, remove(p.tags, func(i int) bool { return moved[i] == "" })...)
}

func (p *packument) editTimes(shown versionSet) Edits {
	edits := remove(p.times, func(i int) bool {
		name := p.times[i].name
		return !shown.has[name] && name != "created" && name != "modified"
	})
	var last time.Time
	for _, release := range p.Releases {
		if !release.IsHidden && release.Published.After(last) {
			last = release.Published
		}
	}
	for _, member := range p.times {
		if member.name == "modified" {
			edits = append(edits, replace(member, last.Format("2006-01-02T15:04:05.000Z")))
		}
	}
	return edits
}

type versionSet struct {
	has map[string]bool
	// ascending has each channel's versions, with the "v" that package semver needs.
	ascending map[string][]string
}

// channel is "" for a release, and else the word that its pre-release starts with, as in "-beta".
func channel(version string) string {
	suffix := semver.Prerelease("v" + version)
	if end := strings.IndexAny(suffix, ".0123456789"); end >= 0 {
		return suffix[:end]
	}
	return suffix
}

// moveTag returns the version that a tag names now, or "". A registry keeps no
// history of tags, so that is the nearest lower version of the same channel.
func (s versionSet) moveTag(tag, version string) string {
	if s.has[version] {
		return version
	}
	candidates := s.ascending[channel(version)]
	above, _ := slices.BinarySearchFunc(candidates, "v"+version, semver.Compare)
	if above > 0 {
		return candidates[above-1][1:]
	}
	if tag == "latest" {
		return s.highest()
	}
	return ""
}

// highest prefers a release to any pre-release.
func (s versionSet) highest() (version string) {
	if releases := s.ascending[""]; len(releases) > 0 {
		return releases[len(releases)-1][1:]
	}
	for _, versions := range s.ascending {
		if last := versions[len(versions)-1]; semver.Compare(last, "v"+version) > 0 {
			version = last[1:]
		}
	}
	return version
}
