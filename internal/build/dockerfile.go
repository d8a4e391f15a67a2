//go:build linux

package build

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"github.com/moby/buildkit/frontend/dockerfile/shell"

	"postern/internal/machine/image"
	"postern/internal/text"
)

// A Dockerfile has one stage.
type Dockerfile struct {
	// From is the image to start from.
	From string
	// Text is the whole file.
	Text string

	stage  instructions.Stage
	escape rune
	// given has the values of --build-arg, and global those of the ARGs before FROM.
	given, global map[string]string
}

// ParseDockerfile takes the values of ARGs in given.
func ParseDockerfile(content []byte, given map[string]string) (*Dockerfile, error) {
	content = text.Clean(content)
	parsed, err := parser.Parse(bytes.NewReader(content))
	if err != nil {
		return nil, withLine(err)
	}
	stages, globalArgs, err := instructions.Parse(parsed.AST, nil)
	if err != nil {
		return nil, withLine(err)
	}
	if len(stages) != 1 {
		return nil, fmt.Errorf("it has %d FROM lines, and needs exactly one: build other stages with Docker, and use `postern image import`", len(stages))
	}
	d := &Dockerfile{Text: string(content), stage: stages[0], escape: parsed.EscapeToken, given: given, global: map[string]string{}}
	top := &translator{Dockerfile: d, plan: &Plan{}}
	for _, command := range globalArgs {
		if err := top.declare(&command); err != nil {
			return nil, err
		}
	}
	for _, entry := range top.args {
		name, value, _ := strings.Cut(entry, "=")
		d.global[name] = value
	}
	d.From, err = top.expand(d.stage.BaseName)
	return d, err
}

func withLine(err error) error {
	if located, ok := errors.AsType[*parser.LocationError](err); ok && len(located.Locations) > 0 && len(located.Locations[0]) > 0 && !strings.Contains(err.Error(), " line ") {
		return fmt.Errorf("line %d: %w", located.Locations[0][0].Start.Line, err)
	}
	return err
}

// Plan returns the steps, on an image with the given settings.
func (d *Dockerfile) Plan(ctx context.Context, base image.Config, files *Context, force bool, notice func(string)) (*Plan, error) {
	t := &translator{Dockerfile: d, plan: &Plan{Config: base, Force: force}, files: files, shell: []string{"/bin/sh", "-c"}, notice: notice}
	t.plan.Config.Dir = cmp.Or(base.Dir, "/")
	for _, command := range d.stage.Commands {
		t.plan.Title = fmt.Sprintf("line %d: %s", command.Location()[0].Start.Line, command)
		err := t.translate(ctx, command)
		if err == nil {
			err = t.plan.CheckSize()
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", text.Line(text.Shorten(t.plan.Title, maxTitle)), err)
		}
	}
	return t.plan, nil
}

type translator struct {
	*Dockerfile
	plan  *Plan
	files *Context
	// args are set for each RUN, and are no part of the image.
	args, shell []string
	notice      func(string)
}

func (t *translator) variables() shell.EnvGetter {
	return shell.EnvsFromSlice(slices.Concat(t.args, t.plan.Environment()))
}

func (t *translator) expand(word string) (string, error) {
	expanded, _, err := shell.NewLex(t.escape).ProcessWord(word, t.variables())
	return expanded, err
}

// expandRaw is for a here-document, whose quotes are text.
func (t *translator) expandRaw(word string) (string, error) {
	lex := shell.NewLex(t.escape)
	lex.SkipProcessQuotes = true
	expanded, _, err := lex.ProcessWord(word, t.variables())
	return expanded, err
}

func (t *translator) translate(ctx context.Context, command instructions.Command) error {
	if arg, ok := command.(*instructions.ArgCommand); ok {
		return t.declare(arg)
	}
	if expandable, ok := command.(instructions.SupportsSingleWordExpansion); ok {
		if err := expandable.Expand(t.expand); err != nil {
			return err
		}
	}
	if expandable, ok := command.(instructions.SupportsSingleWordExpansionRaw); ok {
		if err := expandable.ExpandRaw(t.expandRaw); err != nil {
			return err
		}
	}
	switch c := command.(type) {
	case *instructions.RunCommand:
		return t.run(c)
	case *instructions.CopyCommand:
		if c.From != "" || c.Parents || len(c.ExcludePatterns) > 0 {
			return errors.New("--from, --parents and --exclude are not supported")
		}
		return t.copy(ctx, c.SourcesAndDest, c.Chown, c.Chmod)
	case *instructions.AddCommand:
		if slices.ContainsFunc(c.SourcePaths, remoteOrArchive.MatchString) || len(c.ExcludePatterns) > 0 {
			return errAddDoesMore
		}
		if err := t.refuseArchives(ctx, c.SourcePaths); err != nil {
			return err
		}
		return t.copy(ctx, c.SourcesAndDest, c.Chown, c.Chmod)
	case *instructions.EnvCommand:
		for _, variable := range c.Env {
			if err := t.plan.SetEnv(variable.Key, variable.Value); err != nil {
				return err
			}
		}
	case *instructions.UserCommand:
		t.plan.SetUser(c.User)
	case *instructions.WorkdirCommand:
		t.plan.SetDir(c.Path)
	case *instructions.ShellCommand:
		t.shell = c.Shell
	case *instructions.CmdCommand, *instructions.EntrypointCommand, *instructions.HealthCheckCommand:
		t.notice(strings.ToUpper(c.Name()) + " is ignored: `postern run` names the command")
	case *instructions.LabelCommand, *instructions.MaintainerCommand, *instructions.ExposeCommand, *instructions.VolumeCommand, *instructions.StopSignalCommand:
	default:
		return errors.New("this instruction is not supported")
	}
	return nil
}

var remoteOrArchive = regexp.MustCompile(`^\w+://|^git@|\.(tar(\.\w+)?|tgz|tbz2?|txz)$`)

var errAddDoesMore = errors.New("ADD neither downloads, unpacks nor excludes here: use COPY, or RUN with curl and tar")

// refuseArchives finds those that a glob names. Docker would unpack them, but not those within a folder.
func (t *translator) refuseArchives(ctx context.Context, sources []string) error {
	for _, source := range sources {
		filled, err := t.files.fill(ctx, Copy{Source: source})
		if err != nil {
			return err
		}
		err = filled.each(ctx, func(header *tar.Header, isItself bool, _ io.Reader) error {
			if isItself && remoteOrArchive.MatchString(header.Name) {
				return errAddDoesMore
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (t *translator) declare(command *instructions.ArgCommand) error {
	for _, arg := range command.Args {
		value, isSet := t.given[arg.Key]
		switch {
		case isSet:
		case arg.Value != nil:
			expanded, err := t.expand(*arg.Value)
			if err != nil {
				return err
			}
			value, isSet = expanded, true
		default:
			value, isSet = t.global[arg.Key]
		}
		if isSet {
			t.args = append(slices.Clone(t.args), arg.Key+"="+value)
		}
	}
	return nil
}

func (t *translator) run(c *instructions.RunCommand) error {
	for _, mount := range instructions.GetMounts(c) {
		// Without its cache, a step is only slower.
		if mount.Type != instructions.MountTypeCache {
			return fmt.Errorf("--mount=type=%s is not supported: use COPY for files, and --secret for keys", mount.Type)
		}
	}
	if slices.ContainsFunc(c.FlagsUsed, func(flag string) bool { return flag != "mount" }) {
		return errors.New("RUN takes no flag here but --mount=type=cache")
	}
	args := c.CmdLine
	if c.PrependShell {
		args = append(slices.Clone(t.shell), script(c.ShellDependantCmdLine))
	}
	if len(args) == 0 {
		return errors.New("there is no command")
	}
	t.plan.Run(args, "", t.args)
	return nil
}

// script puts here-documents back after their line. One that stands alone is the script.
func script(line instructions.ShellDependantCmdLine) string {
	whole := strings.Join(line.CmdLine, " ")
	if len(line.Files) == 1 && parser.MustParseHeredoc(whole) != nil {
		body := line.Files[0].Data
		if line.Files[0].Chomp {
			body = parser.ChompHeredocContent(body)
		}
		if !strings.HasPrefix(body, "#!") {
			return body
		}
		return `file=$(mktemp); printf %s ` + quote(body) + ` >"$file"; chmod +x "$file"; "$file"; status=$?; rm "$file"; exit $status`
	}
	for _, file := range line.Files {
		whole += "\n" + file.Data + file.Name
	}
	return whole
}

func (t *translator) copy(ctx context.Context, what instructions.SourcesAndDest, owner, mode string) error {
	like := Copy{Target: what.DestPath, Owner: owner}
	// A number alone stands for the group too.
	if numeric.MatchString(owner) {
		like.Owner = owner + ":" + owner
	}
	var err error
	like.Mode, err = ParseMode(mode)
	if err != nil {
		return err
	}
	if len(what.SourcePaths)+len(what.SourceContents) > 1 {
		like.Target += "/"
	}
	for _, source := range what.SourcePaths {
		like.Source = source
		filled, err := t.files.fill(ctx, like)
		if err != nil {
			return err
		}
		t.plan.Copy(filled)
	}
	for _, file := range what.SourceContents {
		like.Source = file.Path
		filled, err := inline(ctx, like, file.Data)
		if err != nil {
			return err
		}
		t.plan.Copy(filled)
	}
	return nil
}

// ParseMode returns nil for "".
func ParseMode(octal string) (*int64, error) {
	if octal == "" {
		return nil, nil
	}
	mode, err := strconv.ParseUint(octal, 8, 12)
	if err != nil {
		return nil, fmt.Errorf("%.20q is no mode: write it in octal, such as 755", octal)
	}
	return new(int64(mode)), nil
}
