//go:build linux

package template

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"postern/internal/build"
	"postern/internal/machine/image"
	"postern/internal/sandbox"
	"postern/internal/stored"
)

const formatVersion = 1

// A Status is a build's, in E2B's words.
type Status string

// The statuses. A build waits until its caller has sent its steps.
const (
	Waiting  Status = "waiting"
	Building Status = "building"
	Ready    Status = "ready"
	Failed   Status = "error"
)

// A Template is a name with its builds, the oldest first. A catalog never changes one that it has handed out.
type Template struct {
	Version   int            `json:"version"`
	ID        string         `json:"id"`
	Name      string         `json:"name"`
	CreatedAt time.Time      `json:"created_at"`
	Tags      map[string]Tag `json:"tags"`
	Builds    []Build        `json:"builds"`
}

// A Tag names a build that is ready.
type Tag struct {
	Build     string    `json:"build"`
	CreatedAt time.Time `json:"created_at"`
}

// A Build is one try to make a template's disk.
type Build struct {
	ID         string    `json:"id"`
	Status     Status    `json:"status"`
	CreatedAt  time.Time `json:"created_at"`
	FinishedAt time.Time `json:"finished_at,omitzero"`
	// Tags move to it once it is ready.
	Tags []string `json:"tags"`
	Result
	// HasDigests says that its folder must have a manifest. A build of an earlier release has none.
	HasDigests bool `json:"has_digests,omitempty"`
	// Failure and FailedStep say why it has failed.
	Failure    string `json:"failure,omitempty"`
	FailedStep string `json:"failed_step,omitempty"`
}

// A Result is all that a sandbox needs, besides the build's folder.
type Result struct {
	// Profile is the one that its sandboxes run under.
	Profile  string        `json:"profile,omitempty"`
	Size     sandbox.Size  `json:"size"`
	Defaults image.Config  `json:"defaults"`
	Startup  build.Startup `json:"startup"`
	Layer    build.Layer   `json:"layer"`
}

func (r Result) settingsBytes() int {
	const entryBytes = 16
	size := len(r.Startup.Start) + len(r.Startup.Ready) + len(r.Defaults.User) + len(r.Defaults.Dir)
	for _, entry := range r.Defaults.Env {
		size += len(entry) + entryBytes
	}
	return size
}

func (b Build) isFinished() bool { return b.Status == Ready || b.Status == Failed }

// TagsOf returns the tags that name a build now.
func (t Template) TagsOf(build string) []string {
	tags := append([]string{}, slices.Sorted(maps.Keys(t.Tags))...)
	return slices.DeleteFunc(tags, func(tag string) bool { return t.Tags[tag].Build != build })
}

// Build returns nil unless t has one of that id.
func (t Template) Build(id string) *Build {
	if at := slices.IndexFunc(t.Builds, func(b Build) bool { return b.ID == id }); at >= 0 {
		return &t.Builds[at]
	}
	return nil
}

func (t Template) clone() Template {
	t.Tags, t.Builds = maps.Clone(t.Tags), slices.Clone(t.Builds)
	return t
}

func readTemplate(path string) (t Template, err error) {
	content, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(content, &t)
	}
	if err == nil && (t.Version != formatVersion || t.Tags == nil || len(t.Builds) == 0 || t.ID+".json" != filepath.Base(path)) {
		err = fmt.Errorf("it is damaged, or has format %d where this Postern reads %d", t.Version, formatVersion)
	}
	return t, err
}

// writeTemplate replaces a file in one step, once the new one is safe on the disk.
func writeTemplate(path string, t Template) error {
	content, err := json.MarshalIndent(t, "", "  ")
	if err != nil {
		return err
	}
	return stored.WriteFile(path, append(content, '\n'))
}
