package preset

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"text/template"
)

// Settings are what the guest starts with.
type Settings struct {
	Env map[string]string `yaml:"env"`
	// Files have a template of their content by path, which starts with / or ~/.
	Files map[string]string `yaml:"files"`
}

// Values are what a file's template can use.
type Values struct {
	// Placeholder stands for the login's secret.
	Placeholder string
	Workspace   string
}

var functions = template.FuncMap{
	"last": func(n int, text string) string { return text[max(0, len(text)-n):] },
	"quote": func(text string) (string, error) {
		quoted, err := json.Marshal(text)
		return string(quoted), err
	},
}

// With returns s with more in the place of what both have.
func (s Settings) With(more Settings) Settings {
	both := Settings{Env: map[string]string{}, Files: map[string]string{}}
	for _, part := range []Settings{s, more} {
		maps.Copy(both.Env, part.Env)
		maps.Copy(both.Files, part.Files)
	}
	return both
}

// Variables returns Env in order, as NAME=VALUE.
func (s Settings) Variables() (env []string) {
	for _, name := range slices.Sorted(maps.Keys(s.Env)) {
		env = append(env, name+"="+s.Env[name])
	}
	return env
}

// Fill returns the content of each file by its path.
func (s Settings) Fill(values Values) (map[string]string, error) {
	files := map[string]string{}
	for name, source := range s.Files {
		parsed, err := template.New(name).Funcs(functions).Parse(source)
		if err != nil {
			return nil, err
		}
		var content strings.Builder
		if err := parsed.Execute(&content, values); err != nil {
			return nil, err
		}
		files[name] = content.String()
	}
	return files, nil
}

func (s Settings) check() error {
	for name := range s.Env {
		if !variableName.MatchString(name) {
			return fmt.Errorf("env has %.80q, which is not the name of a variable", name)
		}
	}
	for name := range s.Files {
		below := strings.TrimPrefix(name, "~")
		if !path.IsAbs(below) || !fs.ValidPath(below[1:]) {
			return fmt.Errorf("files has %.80q: write a plain path that starts with / or ~/", name)
		}
	}
	_, err := s.Fill(Values{})
	return err
}
