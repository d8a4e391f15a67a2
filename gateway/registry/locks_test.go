package registry

import (
	"testing"

	"postern/policy"
	"postern/test/fixture"
	"postern/test/want"
)

func TestWhichVersionsMeetALock(t *testing.T) {
	const goSum = "a.example/m v1.0.0 h1:AA="
	for _, c := range []struct {
		lock, kind, name, version string
		meets                     bool
	}{
		{"torch==2.5.0", "pypi", "torch", "2.5.0+cpu", true},
		{"torch==2.5.0", "pypi", "torch", "2.5.1+cpu", false},
		{"torch===2.5.0", "pypi", "torch", "2.5.0+cpu", false},
		{"torch==2.5.0+CPU", "pypi", "torch", "2.5+cpu", true},
		{"torch==2.5.0+cpu", "pypi", "torch", "2.5.0+cu124", false},
		{"torch==2.5.0+cpu", "pypi", "torch", "2.5.0", false},
		{"[[packages]]\nname = 'torch'\nversion = '2.5.0'\nwheels = [{url = 'a'}]", "pypi", "torch", "2.5.0+cpu", false},
		{goSum, "go", "a.example/m", "v1.0.0+incompatible", false},
		{goSum, "go", "golang.org/toolchain", "v0.0.1-go1.24.2.linux-amd64", true},
		{goSum, "go", "golang.org/toolchain", "v0.0.1-go1.25rc1.linux-arm64", true},
		{goSum, "go", "golang.org/toolchain", "v0.0.1-a-note", false},
		{goSum, "go", "a.example/toolchain", "v0.0.1-go1.24.2.linux-amd64", false},
	} {
		t.Run(c.name+" "+c.version, func(t *testing.T) {
			g := fixture.Must(openGate(c.kind + "=https://repo.example").Narrow([]string{c.lock}))
			_, err := g.checkLocks(&policy.Registry{Ecosystem: c.kind, Operation: "download", Name: c.name, Version: c.version})
			want.Equal(t, err == nil, c.meets)
		})
	}
}
