//go:build linux

package runc

import (
	"encoding/json"
	"strings"
	"testing"

	"postern/test/fixture"
	"postern/test/want"
)

func TestCallsAreReadAsRuncReadsThem(t *testing.T) {
	for line, expected := range map[string]call{
		"--root /r --log /l --log-format json create --bundle /b --pid-file /p id": {"create", "id", "/b", ""},
		"--systemd-cgroup run id -b=/b --keep":                                     {"run", "id", "/b", ""},
		"--root run exec --process /p --detach id":                                 {"exec", "id", ".", "/p"},
		"exec id ssh -p 22": {"exec", "id", ".", ""},
		"create --bundle":   {"create", "", "", ""},
		"--version":         {"", "", ".", ""},
	} {
		want.Equal(t, parseCall(strings.Fields(line)) == expected, true)
	}
}

func TestASpecKeepsAllThatItHadAndIsEditedOnce(t *testing.T) {
	var spec object
	want.NoError(t, json.Unmarshal([]byte(`{"future": 18446744073709551615, "hooks": null, "process": {"cwd": "/", "env": ["A=own"]}}`), &spec))
	for range 2 {
		want.NoError(t, editSpec(&spec, "id", []string{"A=ours", "B=ours"}))
	}
	edited := string(fixture.Must(json.Marshal(spec)))
	want.Has(t, edited, `"future":18446744073709551615`, `"process":{"cwd":"/","env":["A=own","B=ours"]}`)
	want.Equal(t, []int{strings.Count(edited, HookName), strings.Count(edited, mountedDir)}, []int{1, 1})

	spec["process"] = json.RawMessage(`[]`)
	want.Error(t, editSpec(&spec, "id", nil))
}
