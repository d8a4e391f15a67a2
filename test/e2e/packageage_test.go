//go:build linux

package e2e

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"postern/test/fixture"
	"postern/test/want"
)

// datedRegistry has 1.0.0 from 2020, and 1.1.0 from yesterday.
func (w *world) datedRegistry() {
	packages := fixture.NewDatedRegistry(repo, "https://files.example",
		fixture.Release{Version: "1.0.0", Published: time.Date(2020, 2, 3, 0, 0, 0, 0, time.UTC)},
		fixture.Release{Version: "1.1.0", Published: time.Now().Add(-24 * time.Hour)})
	w.https("repo.example", packages.ServeHTTP)
	w.https("files.example", packages.ServeHTTP)
}

func TestRecipeNoPackageYoungerThanAWeek(t *testing.T) {
	needProgram(t, "npm", "python3")
	w := hostWorld(t)
	w.datedRegistry()
	command := w.recipe("package-age")[0]
	got := w.typed(`echo 'node -p "require(\"aged\")"; python3 lib/aged.py' >>install.sh; ` + command)
	w.expect(got, 0, "aged 1.0.0\naged 1.0.0\n")
	want.Lacks(t, got.stderr, "postern: refused")

	w.write("install.sh", `
		npm install aged@1.1.0 || echo no npm
		python3 -m pip install --target lib aged==1.1.0 || echo no pip
		python3 -m pip install --target lib https://files.example/packages/ab/aged-1.1.0-py3-none-any.whl || echo no wheel`)
	w.expect(w.typed(command), 0, "no npm", "No matching version", "no pip", "(from versions: 1.0.0)", "no wheel", "aged 1.1.0 is too new")
}

func TestNPMInstallsFromALockfileOnlyWhatIsOldEnough(t *testing.T) {
	needProgram(t, "npm")
	for version, status := range map[string]int{"1.0.0": 0, "1.1.0": 1} {
		t.Run(version, func(t *testing.T) {
			w := hostWorld(t)
			w.datedRegistry()
			const project = `{"dependencies": {"aged": "1"}}`
			w.write("package.json", project)
			w.write("package-lock.json", fmt.Sprintf(`{"lockfileVersion": 3, "packages": {"": %s, "node_modules/aged": {"version": %q, "resolved": "%s/aged/-/aged-%[2]s.tgz"}}}`,
				project, version, repo+fixture.NPMPath))
			w.write("postern.yaml", "as_of: 2021-01-01\nregistry: npm="+repo+fixture.NPMPath+"\n")
			w.expect(w.run("--config postern.yaml", `npm ci; node -p 'require("aged")'`), status, "aged "+version+[]string{"", " is too new"}[status])
		})
	}
}

func TestOtherClientsResolveToOldVersions(t *testing.T) {
	for program, c := range map[string]struct{ flags, script string }{
		"uv": {pypiFlags, "uv pip install -q --python /usr/bin/python3 --target lib aged; python3 lib/aged.py"},
		"go": {"--registry go=" + repo + fixture.GoPath, "export GOSUMDB=off; go mod init project; go get code.example/aged/sub; cat go.mod"},
		"cargo": {"--registry cargo=" + repo + fixture.CargoPath,
			`mkdir src; touch src/lib.rs; printf '[package]\nname = "p"\n[dependencies]\naged = "1"\n' >Cargo.toml; cargo fetch`},
	} {
		t.Run(program, func(t *testing.T) {
			needProgram(t, program)
			w := hostWorld(t)
			w.findRustToolchains()
			w.datedRegistry()
			got := w.run(c.flags+" --min-age 1w", c.script)
			w.expect(got, 0)
			want.Has(t, strings.ReplaceAll(got.stdout+got.stderr, " v1", " 1"), "aged 1.0.0")
			want.Lacks(t, got.stdout+got.stderr, "1.1.0", "postern: refused")
		})
	}
}

// findRustToolchains is for a user whose home the sandbox does not show.
func (w *world) findRustToolchains() {
	if home, err := exec.Command("rustup", "show", "home").Output(); err == nil {
		w.machine = append(w.machine, "--env", "RUSTUP_HOME="+strings.TrimSpace(string(home)))
	}
}

func TestTheStartSaysWhereAnAgeCannotHold(t *testing.T) {
	w := hostWorld(t)
	w.expect(w.run("--min-age 7d", "true"), 125, "--min-age narrows a registry")
	w.expect(w.run("--as-of 2021-01-01 --registry npm="+repo+" --registry maven=https://maven.example", "true"), 0, "does not hold for maven")
}
