package workspace

import (
	"strconv"
	"testing"

	"postern/test/fixture"
	"postern/test/want"
)

func TestTheHostsGitIsBounded(t *testing.T) {
	git := fixture.Must(newHostGit(t.TempDir()))
	fixture.Must(git.run("init", "--bare"))
	want.Equal(t, fixture.Must(git.run("-c", "alias.limit=!ulimit -d", "limit")), strconv.Itoa(gitMemoryKiB))
	_, err := git.run("-c", "alias.flood=!head -c 70000000 /dev/zero", "flood")
	want.Error(t, err, "more than 64 MiB")
	_, err = git.run("ls-remote", git.dir)
	want.Error(t, err, "not allowed")
}
