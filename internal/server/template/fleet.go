//go:build linux

package template

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"

	"postern/internal/build"
)

// Equal compares two templates as they are stored.
func (t Template) Equal(other Template) bool {
	ours, oursErr := json.Marshal(t)
	theirs, theirsErr := json.Marshal(other)
	return oursErr == nil && theirsErr == nil && bytes.Equal(ours, theirs)
}

// Finished returns, by id, the part of each template that a fleet shares: its builds that are ready, and their tags.
func (c *Catalog) Finished() map[string]Template {
	c.mu.Lock()
	defer c.mu.Unlock()
	all := map[string]Template{}
	for id, t := range c.templates {
		t = t.clone()
		t.Builds = slices.DeleteFunc(t.Builds, func(b Build) bool { return b.Status != Ready })
		if len(t.Builds) > 0 {
			all[id] = t
		}
	}
	return all
}

// IsUnread is true of a template whose file is here but could not be read. That is not the same as a deleted one.
func (c *Catalog) IsUnread(id string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, isKnown := c.templates[id]
	_, err := os.Stat(c.path(id))
	return !isKnown && !errors.Is(err, fs.ErrNotExist)
}

// Merge applies what another server has changed between before and after, and keeps what has changed here.
// Either may be the zero Template, for one that did not exist.
func (c *Catalog) Merge(id string, before, after Template) error {
	if len(after.Builds) > 0 && (after.ID != id || after.Version != formatVersion) {
		return fmt.Errorf("the template %s in the store has format %d, where this Postern reads %d", id, after.Version, formatVersion)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	ours, isKnown := c.templates[id]
	if !isKnown {
		ours = Template{Version: formatVersion, ID: id, Name: after.Name, CreatedAt: after.CreatedAt, Tags: map[string]Tag{}}
	}
	merged := merge(ours, before, after)
	if len(merged.Builds) > 0 {
		if err := c.save(merged); err != nil {
			return err
		}
	} else if isKnown {
		if err := os.Remove(c.path(id)); err != nil {
			return err
		}
		delete(c.templates, id)
	}
	for _, b := range ours.Builds {
		if merged.Build(b.ID) == nil {
			c.drop(b.ID)
		}
	}
	return nil
}

// merge gives a tag that both sides have moved to the later move.
func merge(ours, before, after Template) Template {
	merged := ours.clone()
	merged.Builds = slices.DeleteFunc(merged.Builds, func(b Build) bool { return before.Build(b.ID) != nil && after.Build(b.ID) == nil })
	for _, b := range after.Builds {
		if before.Build(b.ID) == nil && merged.Build(b.ID) == nil {
			merged.Builds = append(merged.Builds, b)
		}
	}
	slices.SortStableFunc(merged.Builds, func(a, b Build) int { return a.CreatedAt.Compare(b.CreatedAt) })
	for name, tag := range before.Tags {
		if after.Tags[name].Build == "" && merged.Tags[name].equal(tag) {
			delete(merged.Tags, name)
		}
	}
	for name, tag := range after.Tags {
		isUnchangedHere := merged.Tags[name].equal(before.Tags[name])
		if !tag.equal(before.Tags[name]) && (isUnchangedHere || tag.CreatedAt.After(merged.Tags[name].CreatedAt)) {
			merged.Tags[name] = tag
		}
	}
	maps.DeleteFunc(merged.Tags, func(_ string, tag Tag) bool { return merged.Build(tag.Build) == nil })
	return merged
}

func (t Tag) equal(other Tag) bool {
	return t.Build == other.Build && t.CreatedAt.Equal(other.CreatedAt)
}

// Identify returns the ids of the template and of the ready build that NAME[:TAG] means, or "".
func (c *Catalog) Identify(name string) (template, build string) {
	ref, err := ParseRef(name)
	if err != nil {
		return "", ""
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	t, b, _ := c.resolve(ref) // Then the build has no id.
	return t.ID, b.ID
}

// FolderOf returns where a build's files belong.
func (c *Catalog) FolderOf(id string) build.Folder { return c.folder(id) }

// OnDisk returns the name and the id of each template whose default build, or else its newest, need not be fetched.
func (c *Catalog) OnDisk() []string {
	var names []string
	for _, t := range c.List() {
		if c.folder(cmp.Or(t.Tags[DefaultTag].Build, t.Builds[len(t.Builds)-1].ID)).Changes() != "" {
			names = append(names, t.Name, t.ID)
		}
	}
	return names
}
