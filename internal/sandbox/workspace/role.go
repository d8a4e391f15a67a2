package workspace

import "strings"

// A role is what a folder is copied for. Its zero value is the workspace's.
type role struct {
	name, flag, limitFlag string // for messages
	// only lists the paths that are copied, with all below them. Nil stands for everything.
	only []string
	// private admits no link and no secret, and gives other users no rights.
	private bool
}

// covers reports whether name is copied, or is a folder on the way to what is.
func (r role) covers(name string, isDir bool) bool {
	for _, kept := range r.only {
		if strings.HasPrefix(name+"/", kept+"/") || isDir && strings.HasPrefix(kept, name+"/") {
			return true
		}
	}
	return r.only == nil
}

func (r role) String() string {
	if r.name == "" {
		return "the workspace"
	}
	return r.name
}

// orExclude ends a piece of advice, where --exclude applies.
func (r role) orExclude() string {
	if r.name == "" {
		return ", or leave it out with --exclude"
	}
	return ""
}
