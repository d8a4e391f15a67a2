//go:build linux

package e2e

import (
	"strings"
	"testing"

	"postern/test/want"
)

func TestSSHRemotesGoOverHTTPSUnlessATunnelIsAllowed(t *testing.T) {
	const script = `for remote in git@github.com:a/b ssh://git@github.com/a/b ssh://git@github.com:22/a/b git@github.com.test:a/b; do
		git ls-remote --get-url $remote; done`
	w := hostWorld(t)
	want.Equal(t, w.run("", script).stdout, strings.Repeat("https://github.com/a/b\n", 3)+"git@github.com.test:a/b\n")
	w.expect(w.run("--allow-tcp github.com:22", script), 0, "git@github.com:a/b\nssh://git@github.com/a/b\n")
}
