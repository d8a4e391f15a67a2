package workspace

import (
	"fmt"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

type excludes []exclusion

type exclusion struct {
	glob     string
	anchored bool // matches the whole path, not a name at any depth
	dirsOnly bool
}

// Matcher reads globs as .gitignore does. The result reports whether a file, or
// a folder above it, matches one. Errors name flag.
func Matcher(flag string, globs []string) (func(path string) bool, error) {
	all, err := parseGlobs(flag, globs)
	return func(name string) bool {
		for isDir := false; name != "." && name != "/"; name, isDir = path.Dir(name), true {
			if all.match(name, isDir) {
				return true
			}
		}
		return false
	}, err
}

func parseGlobs(flag string, globs []string) (excludes, error) {
	var all excludes
	for _, given := range globs {
		glob, dirsOnly := strings.CutSuffix(strings.TrimSpace(given), "/")
		x := exclusion{glob: strings.TrimPrefix(path.Clean(glob), "/"), anchored: strings.Contains(glob, "/"), dirsOnly: dirsOnly}
		outside := x.glob == "" || x.glob == "." || x.glob == ".." || strings.HasPrefix(x.glob, "../")
		if outside || strings.HasPrefix(glob, "!") || !doublestar.ValidatePattern(x.glob) {
			return nil, fmt.Errorf("%s %q is not a glob for paths inside the workspace: write one like node_modules, '*.log' or build/cache", flag, given)
		}
		all = append(all, x)
	}
	return all, nil
}

// match judges one path. The caller has already judged its parents.
func (all excludes) match(name string, isDir bool) bool {
	for _, x := range all {
		subject := name
		if !x.anchored {
			subject = path.Base(name)
		}
		if (isDir || !x.dirsOnly) && doublestar.MatchUnvalidated(x.glob, subject) {
			return true
		}
	}
	return false
}

var globSyntax = regexp.MustCompile(`[][*?{}\\]`)

// hiddenIn excludes those of folders that lie in dir, also if they do not exist yet.
func hiddenIn(dir string, folders []string) (all excludes) {
	for _, folder := range folders {
		if name, err := filepath.Rel(dir, resolve(folder)); err == nil && filepath.IsLocal(name) && name != "." {
			all = append(all, exclusion{glob: globSyntax.ReplaceAllString(name, `\$0`), anchored: true})
		}
	}
	return all
}

// resolve follows the links in as much of a path as exists.
func resolve(name string) string {
	name, _ = filepath.Abs(name)
	if resolved, err := filepath.EvalSymlinks(name); err == nil {
		return resolved
	} else if filepath.Dir(name) == name {
		return name
	}
	return filepath.Join(resolve(filepath.Dir(name)), filepath.Base(name))
}
