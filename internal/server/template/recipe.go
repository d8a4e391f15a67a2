//go:build linux

package template

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"postern/internal/build"
	"postern/internal/text"
)

const (
	// maxArgument is the most that Linux passes to a program in one piece.
	maxArgument = 128 << 10
	maxLogin    = 64 << 10
)

// A Recipe is E2B's description of a build.
type Recipe struct {
	FromImage, FromTemplate string
	FromImageRegistry       *struct{ Type, Username, Password string }
	Force                   bool
	Steps                   []Step
	StartCmd, ReadyCmd      string
}

// A Step is one instruction.
type Step struct {
	Type      string
	Args      []string
	FilesHash string
	Force     bool
	// These tell an SDK how to upload.
	ForceUpload, ResolveSymlinks, Gzip bool
}

// leastArgs lists the types of step.
var leastArgs = map[string]int{"RUN": 1, "COPY": 2, "ADD": 2, "ENV": 2, "ARG": 2, "USER": 1, "WORKDIR": 1}

// Check finds what is wrong with the form of a recipe.
func (r Recipe) Check() error {
	isLong := func(arg string) bool { return len(arg) >= maxArgument }
	switch {
	case (r.FromImage == "") == (r.FromTemplate == ""):
		return Error{Invalid, "give either fromImage or fromTemplate"}
	case r.FromImageRegistry != nil && r.FromImageRegistry.Type != "registry":
		return Error{Invalid, "a registry's login is a username and a password"}
	case r.FromImageRegistry != nil && len(r.FromImageRegistry.Username)+len(r.FromImageRegistry.Password) > maxLogin:
		return Error{Invalid, "a registry's login has up to 64 KiB"}
	case len(r.Steps) > build.MaxSteps:
		return Error{Invalid, fmt.Sprintf("a build has at most %d steps: join some", build.MaxSteps)}
	case isLong(r.StartCmd) || isLong(r.ReadyCmd) || len(r.FromImage)+len(r.FromTemplate) > 1024:
		return Error{Invalid, "a command has less than 128 KiB, and the name of an image or a template 1 KiB"}
	}
	size := 0
	for i, step := range r.Steps {
		least, known := leastArgs[strings.ToUpper(step.Type)]
		if !known || len(step.Args) < least || slices.ContainsFunc(step.Args, isLong) {
			return Error{Invalid, fmt.Sprintf("step %d is no RUN, COPY, ENV, USER or WORKDIR with its arguments, each under 128 KiB", i+1)}
		}
		size += len(strings.Join(step.Args, strings.Repeat(" ", 16))) + len(step.FilesHash)
	}
	const maxRecipe = 2 << 20
	if size > maxRecipe {
		return Error{Invalid, "the steps are larger than 2 MiB: copy large content as files"}
	}
	return nil
}

// addTools gives an image what E2B's SDKs take for granted, if the build's profile lets it.
const addTools = `missing=
for need in bash:bash sudo:sudo curl:curl ss:iproute2 pgrep:procps; do
	command -v "${need%:*}" >/dev/null || missing="$missing ${need#*:}"
done
if [ -z "$missing" ]; then
	exit 0
elif command -v apt-get >/dev/null; then
	apt-get -qq update && DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends $missing
elif command -v apk >/dev/null; then
	apk add --no-cache $missing
elif command -v dnf >/dev/null; then
	dnf -qy install $(echo $missing | sed s/iproute2/iproute/)
else
	false
fi || echo "the template goes on without:$missing"`

// opener returns what opens the upload of a hash.
type opener func(hash string) (func() (io.ReadCloser, error), error)

// addTo labels each step with its number, by which an SDK finds the line that made it.
func (r Recipe) addTo(plan *build.Plan, upload opener) error {
	for i, step := range r.Steps {
		plan.Label = fmt.Sprint(i + 1)
		plan.Title = text.Shorten(fmt.Sprintf("step %d: %s %s", i+1, step.Type, strings.TrimSpace(strings.Join(step.Args, " "))), 200)
		plan.Force = plan.Force || step.Force
		err := step.addTo(plan, upload)
		if err == nil {
			err = plan.CheckSize()
		}
		if err != nil {
			return build.StepError{Label: plan.Label, Title: text.Line(plan.Title), Err: err}
		}
	}
	return nil
}

func (s Step) addTo(plan *build.Plan, upload opener) error {
	args := append(slices.Clone(s.Args), "", "")
	switch strings.ToUpper(s.Type) {
	case "RUN":
		plan.Run(build.Shell(args[0], plan.Config.Env), args[1], nil)
	case "COPY", "ADD":
		return s.addCopy(plan, args, upload)
	case "USER":
		plan.SetUser(variablesOf(plan).expand(args[0]))
	case "WORKDIR":
		plan.SetDir(variablesOf(plan).expand(args[0]))
	default:
		return setVariables(plan, s.Args)
	}
	return nil
}

func (s Step) addCopy(plan *build.Plan, args []string, upload opener) error {
	open, err := upload(s.FilesHash)
	if err != nil {
		return err
	}
	mode, err := build.ParseMode(args[3])
	if err != nil {
		return err
	}
	target := variablesOf(plan).expand(args[1])
	if plan.Config.Dir == "" && !path.IsAbs(target) {
		target = home(plan.Config.User) + "/" + target
	}
	plan.Copy(build.Copy{Digest: s.FilesHash, Open: open, Source: args[0], Target: target, Owner: cmp.Or(variablesOf(plan).expand(args[2]), plan.Config.User), Mode: mode})
	return nil
}

func home(user string) string {
	name, _, _ := strings.Cut(user, ":")
	if name == "root" || name == "0" {
		return "/root"
	}
	return "/home/" + name
}

// setVariables expands all values first, as one ENV line does.
func setVariables(plan *build.Plan, pairs []string) error {
	if len(pairs)%2 != 0 || len(pairs) > 2*build.MaxSteps {
		return fmt.Errorf("it takes up to %d names, each with a value", build.MaxSteps)
	}
	before := variablesOf(plan)
	for pair := range slices.Chunk(pairs, 2) {
		value := before.expand(pair[1])
		if len(value) >= maxArgument {
			return errors.New("a variable has less than 128 KiB: write a large value to a file")
		}
		if err := plan.SetEnv(pair[0], value); err != nil {
			return err
		}
	}
	return nil
}
