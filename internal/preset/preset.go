// Package preset reads what --agent names: the rules, login, settings and programs of one coding agent.
package preset

import (
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"postern/gateway/credential"
)

// The files of a preset's folder.
const (
	SettingsFile = "agent.yaml"
	RulesFile    = "policy.rego"
)

// User is "agent" in the images that Postern builds. As a number, it works in any other too.
const User = "1000"

//go:embed presets
var builtIn embed.FS

// A Preset describes one agent. docs/agents.md explains its keys.
type Preset struct {
	Version int    `yaml:"version"`
	Name    string `yaml:"name"`
	// Command starts the agent.
	Command string  `yaml:"command"`
	Install Install `yaml:"install"`
	// Memory is the guest's, unless --memory is given.
	Memory string `yaml:"memory"`
	// Logins are tried in order.
	Logins   []Login `yaml:"logins"`
	Settings `yaml:",inline"`
	// History lists the folders and files below the user's home that --history keeps.
	History []string `yaml:"history"`

	// YAML and Rego are the text of the two files.
	YAML string `yaml:"-"`
	Rego string `yaml:"-"`
	// Dir is empty if the preset is built in.
	Dir string `yaml:"-"`
}

// Install lists what the agent's image has, beyond the tools that every agent gets.
type Install struct {
	// NPM has global packages, as NAME@VERSION.
	NPM []string `yaml:"npm"`
	// Packages are Debian's.
	Packages []string `yaml:"packages"`
	// Node is the oldest major version that the agent runs on.
	Node int `yaml:"node"`
}

// A Login is one way to pay for the model.
type Login struct {
	// Variable holds the secret on the host, and its placeholder in the guest.
	Variable   string          `yaml:"variable"`
	Credential credential.Spec `yaml:"credential"`
	// Settings add to those of the preset.
	Settings `yaml:",inline"`
}

// Names lists the presets that are built in.
func Names() (names []string) {
	entries, _ := builtIn.ReadDir("presets") // It is embedded.
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// IsFolder is true of a name with a slash. So no folder that a task left can take the place of a built-in preset.
func IsFolder(name string) bool { return strings.ContainsRune(name, filepath.Separator) }

// Load returns the built-in preset of that name, or the one in a folder.
func Load(name string) (*Preset, error) {
	files, err := open(name)
	if err != nil {
		return nil, err
	}
	p, err := read(files)
	if err != nil {
		return nil, fmt.Errorf("the agent %s: %w", name, err)
	}
	if IsFolder(name) {
		p.Dir = name
	}
	return p, nil
}

func open(name string) (fs.FS, error) {
	if IsFolder(name) {
		return os.DirFS(name), nil
	}
	known := strings.ToLower(strings.TrimSpace(name))
	if !slices.Contains(Names(), known) {
		return nil, fmt.Errorf("there is no agent %.40q: use one of %s, or a preset's folder with a slash in its path, as in ./my-agent", name, strings.Join(Names(), ", "))
	}
	return fs.Sub(builtIn, "presets/"+known)
}

// Write copies a preset's two files to a new folder.
func Write(name, dir string) error {
	p, err := Load(name)
	if err != nil {
		return err
	}
	settings, rules := filepath.Join(dir, SettingsFile), filepath.Join(dir, RulesFile)
	for _, file := range []string{settings, rules} {
		if _, err := os.Lstat(file); err == nil {
			return fmt.Errorf("%s holds a preset already: name a new folder", dir)
		}
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	return errors.Join(os.WriteFile(settings, []byte(p.YAML), 0o666), os.WriteFile(rules, []byte(p.Rego), 0o666))
}

// Image is the name of the image that `postern setup --agent` builds.
func (p *Preset) Image() string { return "agent-" + p.Name }

// Argument is what --agent takes for this preset.
func (p *Preset) Argument() string {
	if p.Dir != "" {
		return p.Dir
	}
	return p.Name
}

// RegoName is what messages and the archive call the preset's rules.
func (p *Preset) RegoName() string { return "<agent>/" + p.Name + ".rego" }
