//go:build linux

package e2e

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"postern/internal/machine/image"
	"postern/test/fixture"
	"postern/test/want"
)

func (w *world) presetWith(name, install string) string {
	w.write("preset/policy.rego", "package postern.http\n")
	return filepath.Dir(w.write("preset/agent.yaml", fmt.Sprintf("version: 1\nname: %s\ncommand: %[1]s\ninstall: %s\n", name, install)))
}

func TestPinnedAgentImageServesItsUser(t *testing.T) {
	if _, err := image.Find("agent-claude"); err != nil {
		t.Skip("test/tools/agent-image/install has not built the image")
	}
	w := guestWorld(t)
	again := w.postern("setup", "--agent", "claude")
	w.expect(again, 0, "the image is ready", "postern run --agent claude")
	want.Lacks(t, again.stderr, "building")

	newer := w.presetWith("claude", `{npm: ["@anthropic-ai/claude-code@99.0.0"]}`)
	w.expect(w.run("--agent "+newer, `id -u; command -v node git gh rg claude; bash -lc 'command -v claude'
		mkdir tool; echo '{"name": "tool", "version": "1.0.0", "bin": "main"}' >tool/package.json
		printf '#!/bin/sh\necho installed by $(id -un)' >tool/main
		npm install --global --offline --silent ./tool; tool`),
		0, "1000\n", "/gh\n", "/rg\n", "/opt/agent/bin/claude\n/opt/agent/bin/claude\n", "installed by agent", "run `postern setup --agent "+newer+"` to update it")
}

// report is an install script that writes down what it can see.
const report = `exec >seen 2>&1; echo "uid $(id -u)"; env; cat /postern-npm/npmrc /proc/*/environ
echo "sockets $(ls -l /proc/$$/fd/ | grep -c 'socket:.*' )"; echo "descriptors" $(ls /proc/$$/fd)
echo "interfaces" $(ip -o link | cut -d: -f2) end; touch /etc/planted; chmod 4777 seen`

func npmArchive(files fixture.Files) []byte {
	var packed bytes.Buffer
	zipped := gzip.NewWriter(&packed)
	archive := tar.NewWriter(zipped)
	for name, content := range files {
		_ = archive.WriteHeader(&tar.Header{Name: "package/" + name, Mode: 0o755, Size: int64(len(content))})
		fixture.Must(io.WriteString(archive, content))
	}
	archive.Close()
	zipped.Close()
	return packed.Bytes()
}

func TestAnAgentsImageAndItsScriptsGetNothingOfTheHosts(t *testing.T) {
	if os.Getenv("POSTERN_TEST_SETUP") != "1" {
		t.Skip("it builds a whole image from this host's mirrors: set POSTERN_TEST_SETUP=1")
	}
	w := guestWorld(t)
	manifest := `{"name": "@acme/probe", "version": "1.0.0", "bin": {"probe": "probe"}, "scripts": {"postinstall": "sh report"}`
	registry := fixture.NewOrigin(t, nil, func(out http.ResponseWriter, r *http.Request) {
		switch {
		case r.Header.Get("Authorization") != "Bearer "+secret:
			out.WriteHeader(http.StatusUnauthorized)
		case strings.HasSuffix(r.URL.Path, ".tgz"):
			_, _ = out.Write(npmArchive(fixture.Files{"package.json": manifest + "}", "report": report, "probe": "#!/bin/sh\ncat $(dirname $(realpath $0))/seen\n"}))
		default:
			tarball := fixture.Must(json.Marshal("http://" + r.Host + "/probe.tgz"))
			fmt.Fprintf(out, `{"name": "@acme/probe", "versions": {"1.0.0": %s, "dist": {"tarball": %s}}}}`, manifest, tarball)
		}
	})
	address := registry.Addr.String()
	cache := t.TempDir()
	w.env = append(w.env, "XDG_CACHE_HOME="+cache, "npm_config_@acme:registry=http://"+address+"/", "npm_config_//"+address+"/:_authToken="+secret)
	probe := w.presetWith("probe", `{npm: ["@acme/probe@1.0.0"]}`)
	w.expect(w.postern("setup", "--agent", probe, "--package", "jq"), 0, "downloading @acme/probe@1.0.0")

	disk := fixture.Must(os.ReadFile(cache + "/postern/images/agent-probe/rootfs.ext4"))
	for text, stays := range map[string]bool{"uid 65432": true, secret: false, address: false} {
		want.Equal(t, bytes.Contains(disk, []byte(text)), stays)
	}
	seen := w.run("--agent "+probe, "probe; command -v jq; stat -c '%U %a' /opt/agent/lib/node_modules/@acme/probe/seen")
	w.expect(seen, 0, "uid 65432", "npmrc: No such file", "interfaces lo end", "planted': Permission denied", "/jq\nroot 755\n")
	want.Lacks(t, seen.stdout, "MMDEBSTRAP")
	t.Log(seen.stdout)
}
