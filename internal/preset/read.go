package preset

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"regexp"

	"go.yaml.in/yaml/v3"

	"postern/internal/text"
)

const (
	version      = 1
	maxFileBytes = 1 << 20
)

var (
	presetName   = regexp.MustCompile(`^[a-z0-9][a-z0-9-]{0,39}$`)
	variableName = regexp.MustCompile(`^[A-Za-z_]\w*$`)
	npmPackage   = regexp.MustCompile(`^(@[a-z0-9][\w.-]*/)?[a-z0-9][\w.-]*@[0-9A-Za-z][\w.+-]*$`)
	// Nothing expands these, so a path with one would keep no file.
	shellSyntax = regexp.MustCompile(`^[~$]|[*?]`)
)

func read(files fs.FS) (*Preset, error) {
	settings, err := readFile(files, SettingsFile)
	if err != nil {
		return nil, err
	}
	rules, err := readFile(files, RulesFile)
	if err != nil {
		return nil, err
	}
	p := &Preset{YAML: string(settings), Rego: string(rules)}
	decoder := yaml.NewDecoder(bytes.NewReader(settings))
	decoder.KnownFields(true)
	err = decoder.Decode(p)
	if err == nil || errors.Is(err, io.EOF) {
		err = cmp.Or(checkEnd(decoder), p.check())
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", SettingsFile, err)
	}
	return p, nil
}

// checkEnd refuses settings after a `---`, which would have no effect.
func checkEnd(decoder *yaml.Decoder) error {
	for {
		var more any
		err := decoder.Decode(&more)
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case more != nil:
			return errors.New("it has a second document: remove the `---` before that")
		}
	}
}

func readFile(files fs.FS, name string) ([]byte, error) {
	file, err := files.Open(name)
	if err != nil {
		return nil, fmt.Errorf("%w: `postern agent write claude DIR` makes a preset to start from", err)
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if len(content) > maxFileBytes {
		return nil, fmt.Errorf("%s is larger than %d MiB", name, maxFileBytes>>20)
	}
	return text.Clean(content), err
}

func (p *Preset) check() error {
	switch {
	case p.Version != version:
		return fmt.Errorf("this release reads `version: %d`, and the file has %d", version, p.Version)
	case !presetName.MatchString(p.Name):
		return errors.New("name has up to 40 lower-case letters, digits and dashes")
	case p.Command == "":
		return errors.New("command is missing: name the program that starts the agent")
	}
	for _, name := range p.Install.NPM {
		if !npmPackage.MatchString(name) {
			return fmt.Errorf("install.npm has %.80q: write NAME@VERSION", name)
		}
	}
	for _, name := range p.History {
		if !fs.ValidPath(name) || name == "." || shellSyntax.MatchString(name) {
			return fmt.Errorf("history has %.80q: write a path below the user's home, with no ~, variable or pattern, as in .claude/projects", name)
		}
	}
	for _, login := range p.Logins {
		if err := login.check(); err != nil {
			return err
		}
	}
	return p.Settings.check()
}

func (l Login) check() error {
	if !variableName.MatchString(l.Variable) {
		return errors.New("each login needs the name of a variable, such as `variable: ACME_API_KEY`")
	}
	if l.Credential.From != "" || l.Credential.Env != "" {
		return fmt.Errorf("the login %s takes its from and env from its variable: remove those keys, or define the credential in a config file", l.Variable)
	}
	return l.Settings.check()
}
