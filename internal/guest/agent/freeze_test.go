//go:build linux

package agent

import (
	"testing"

	"postern/test/fixture"
	"postern/test/want"
)

func TestAnEnginesCgroupsAreFrozenAndThawedWithTheTasks(t *testing.T) {
	files := fixture.Files{}
	for group, state := range map[string]string{"tasks": "0\n", "docker": "0\n", "held": "1\n"} {
		files[group+"/cgroup.freeze"], files[group+"/cgroup.events"] = state, "frozen 1\n"
	}
	root := files.Write(t, t.TempDir())
	states := func() []string {
		now := fixture.ReadTree(t, root)
		return []string{now["tasks/cgroup.freeze"], now["docker/cgroup.freeze"], now["held/cgroup.freeze"]}
	}
	var f freezer
	want.NoError(t, f.freeze(root+"/tasks"))
	want.Equal(t, states(), []string{"1", "1", "1\n"})
	want.NoError(t, f.thaw())
	want.Equal(t, states(), []string{"0", "0", "1\n"})
}
