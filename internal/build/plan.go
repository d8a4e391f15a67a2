//go:build linux

// Package build makes disks by running steps in a sandbox, and remembers the disk after each one.
package build

import (
	"fmt"
	"io"
	"path"
	"regexp"
	"slices"
	"strings"

	"postern/internal/machine/image"
	"postern/internal/sandbox"
)

const (
	// MaxSteps bounds the steps of one build.
	MaxSteps     = 1000
	maxVariables = 1000
	maxEnvBytes  = 256 << 10
	maxPlanBytes = 16 << 20

	usualPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

// A Plan collects steps. Variables, users and folders are worked out here, so that only what writes to the disk needs a guest.
type Plan struct {
	// Config is what the steps so far have left.
	Config image.Config
	// Label and Title say where the next steps come from.
	Label, Title string
	// Force runs the next step, and so all later ones, even if it is cached.
	Force bool
	// WithE2BUser gives the disk that account before its first step.
	WithE2BUser bool

	steps []step
	// size counts the text that was added, with its variables filled in.
	size int
}

// A step has one of its exported fields set. They are all that its result depends on.
type step struct {
	Run     *run     `json:",omitempty"`
	Copy    *Copy    `json:",omitempty"`
	AddUser string   `json:",omitempty"`
	Check   *Startup `json:",omitempty"`

	Config image.Config

	label, title string
	force        bool
}

type run struct {
	Args []string
	User string
	// Env is for this step alone.
	Env []string
}

// A Copy puts some files of a tar on the disk.
type Copy struct {
	// Digest stands for the files. With none, the copy only makes the folder Target.
	Digest string
	Open   func() (io.ReadCloser, error) `json:"-"`
	// Source is a name in the tar, or a glob. Of a folder, the content is copied.
	Source, Target, Owner string
	// Name, if set, replaces that of a single file.
	Name string `json:",omitempty"`
	// Mode, if set, replaces that of each file and folder.
	Mode *int64
}

func (p *Plan) add(s step) {
	s.Config, s.label, s.title, s.force = p.Config, p.Label, p.Title, p.Force
	p.steps = append(p.steps, s)
}

// CheckSize follows each instruction, since variables let a short one stand for much text.
func (p *Plan) CheckSize() error {
	if p.size > maxPlanBytes {
		return fmt.Errorf("with their variables filled in, the steps are larger than %d MiB: copy large content as files", maxPlanBytes>>20)
	}
	return nil
}

func totalLength(texts []string) (n int) {
	for _, text := range texts {
		n += len(text)
	}
	return n
}

// Run adds a command. The default user is the current one.
func (p *Plan) Run(args []string, user string, env []string) {
	p.size += totalLength(args) + len(user)
	p.add(step{Run: &run{args, user, env}})
}

// Copy adds a copy.
func (p *Plan) Copy(c Copy) {
	p.size += len(c.Target) + len(c.Owner)
	p.add(step{Copy: &c})
}

// Check starts the disk's services, to see that they get ready. It changes nothing, and comes last.
func (p *Plan) Check(s Startup) { p.add(step{Check: &s}) }

// Environment returns the variables, with the default PATH first.
func (p *Plan) Environment() []string {
	return slices.Concat([]string{"PATH=" + usualPath}, p.Config.Env)
}

// SetEnv sets a variable for later steps, and for what is built.
func (p *Plan) SetEnv(name, value string) error {
	if name == "" || strings.ContainsAny(name, "=\x00") || strings.Contains(value, "\x00") {
		return fmt.Errorf("%.40q cannot be set: a variable needs a name with no =, and holds no zero byte", name)
	}
	prefix := name + "="
	env := slices.DeleteFunc(slices.Clone(p.Config.Env), func(entry string) bool { return strings.HasPrefix(entry, prefix) })
	env = append(env, prefix+value)
	if len(env) > maxVariables || totalLength(env) > maxEnvBytes {
		return fmt.Errorf("there are at most %d variables, of %d KiB in all: write large values to files", maxVariables, maxEnvBytes>>10)
	}
	p.Config.Env = env
	p.size += len(prefix) + len(value)
	return p.CheckSize()
}

var numeric = regexp.MustCompile(`^\d+$`)

// SetUser takes USER[:GROUP], and adds a named user that the image lacks.
func (p *Plan) SetUser(spec string) {
	name, _, _ := strings.Cut(spec, ":")
	if name != "root" && !numeric.MatchString(name) && !p.hasE2BUser(name) {
		p.add(step{AddUser: name})
	}
	p.Config.User = spec
	p.size += len(spec)
}

// SetDir makes the folder, for the current user, if it is missing.
func (p *Plan) SetDir(dir string) {
	if !path.IsAbs(dir) {
		dir = path.Join("/", p.Config.Dir, dir)
	}
	dir = path.Clean(dir)
	name, isHome := strings.CutPrefix(dir, "/home/")
	if dir != "/" && (!isHome || !p.hasE2BUser(name)) {
		p.Copy(Copy{Target: dir, Owner: p.Config.User})
	}
	p.Config.Dir = dir
}

// hasE2BUser spares the steps that the SDKs add to each Dockerfile a copy of the disk.
func (p *Plan) hasE2BUser(name string) bool { return p.WithE2BUser && name == sandbox.E2BUser }
