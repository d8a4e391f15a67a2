// Package version names this build.
package version

import (
	"cmp"
	"runtime/debug"
)

// The Makefile sets these.
var release, commit = "dev", ""

// String returns the release and its commit.
func String() string {
	commit, changed := commit, ""
	if info, ok := debug.ReadBuildInfo(); ok && commit == "" {
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				commit = setting.Value[:min(len(setting.Value), 12)]
			} else if setting.Key == "vcs.modified" && setting.Value == "true" {
				changed = ", with changes"
			}
		}
	}
	return release + " (" + cmp.Or(commit, "unknown commit") + changed + ")"
}
