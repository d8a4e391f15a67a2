package workspace

import (
	"fmt"
	"path"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

type excludes []exclusion

type exclusion struct {
	glob     string
	anchored bool // matches the whole path, not a name at any depth
	dirsOnly bool
}

func parseExcludes(globs []string) (excludes, error) {
	var all excludes
	for _, given := range globs {
		glob, dirsOnly := strings.CutSuffix(strings.TrimSpace(given), "/")
		x := exclusion{glob: strings.TrimPrefix(path.Clean(glob), "/"), anchored: strings.Contains(glob, "/"), dirsOnly: dirsOnly}
		outside := x.glob == "" || x.glob == "." || x.glob == ".." || strings.HasPrefix(x.glob, "../")
		if outside || strings.HasPrefix(glob, "!") || !doublestar.ValidatePattern(x.glob) {
			return nil, fmt.Errorf("--exclude %q is not a glob for paths inside the workspace: write one like node_modules, '*.log' or build/cache", given)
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
