// Package version names this build.
package version

import "runtime/debug"

// release is set by the linker in a packaged build.
var release = "dev"

// String returns the release and its commit.
func String() string {
	commit, changed := "unknown commit", ""
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				commit = setting.Value[:min(len(setting.Value), 12)]
			} else if setting.Key == "vcs.modified" && setting.Value == "true" {
				changed = ", with changes"
			}
		}
	}
	return release + " (" + commit + changed + ")"
}
