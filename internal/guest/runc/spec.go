//go:build linux

package runc

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"postern/internal/guest/agentproto"
)

// An object is part of an OCI runtime spec. Fields that are not edited pass as they are, whatever the spec's version.
type object map[string]json.RawMessage

// edit changes one field, which may be absent.
func edit[V any](o *object, key string, change func(*V) error) error {
	var value V
	if raw, found := (*o)[key]; found {
		if err := json.Unmarshal(raw, &value); err != nil {
			return err
		}
	}
	if err := change(&value); err != nil {
		return err
	}
	if *o == nil {
		*o = object{}
	}
	raw, err := json.Marshal(value)
	(*o)[key] = raw
	return err
}

// addOnce appends to a list, so that a bundle may be run again.
func addOnce[V any](o *object, key string, entry V) error {
	raw, err := json.Marshal(entry)
	if err != nil {
		return err
	}
	return edit(o, key, func(list *[]json.RawMessage) error {
		if !slices.ContainsFunc(*list, func(old json.RawMessage) bool { return string(old) == string(raw) }) {
			*list = append(*list, raw)
		}
		return nil
	})
}

// addEnv leaves alone each variable that the process sets itself.
func addEnv(process *object, added []string) error {
	return edit(process, "env", func(env *[]string) error {
		for _, entry := range added {
			name, _, _ := strings.Cut(entry, "=")
			if !slices.ContainsFunc(*env, func(own string) bool { return strings.HasPrefix(own, name+"=") }) {
				*env = append(*env, entry)
			}
		}
		return nil
	})
}

type mount struct {
	Destination string   `json:"destination"`
	Type        string   `json:"type"`
	Source      string   `json:"source"`
	Options     []string `json:"options"`
}

type hook struct {
	Path string   `json:"path"`
	Args []string `json:"args"`
}

func prepareBundle(id, bundle string) error {
	path := filepath.Join(bundle, "config.json")
	var spec object
	var root struct{ Path string }
	if err := readJSON(path, &spec); err != nil {
		return err
	}
	if err := json.Unmarshal(spec["root"], &root); err != nil {
		return err
	}
	if !filepath.IsAbs(root.Path) {
		root.Path = filepath.Join(bundle, root.Path)
	}
	env, err := addTrust(id, root.Path)
	if err != nil {
		return err
	}
	if err := editSpec(&spec, id, env); err != nil {
		return err
	}
	return writeJSON(path, spec)
}

func editSpec(spec *object, id string, env []string) error {
	return errors.Join(
		edit(spec, "process", func(process *object) error { return addEnv(process, env) }),
		addOnce(spec, "mounts", mount{mountedDir, "bind", sharedDir(id), []string{"bind", "ro"}}),
		edit(spec, "hooks", func(hooks *object) error {
			return addOnce(hooks, "poststop", hook{agentproto.Program, []string{HookName, id}})
		}),
	)
}

// prepareProcess serves `docker exec` and health checks, whose variables do not come from the bundle.
func prepareProcess(id, path string) error {
	var state containerState
	if err := readJSON(stateFile(id), &state); errors.Is(err, fs.ErrNotExist) {
		return nil // The container was not made through this program.
	} else if err != nil {
		return err
	}
	var process object
	if err := readJSON(path, &process); err != nil {
		return err
	}
	if err := addEnv(&process, state.Env); err != nil {
		return err
	}
	return writeJSON(path, process)
}

func readJSON[V any](path string, value *V) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, value)
}

func writeJSON[V any](path string, value V) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o600)
}
