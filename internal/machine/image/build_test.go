package image

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"postern/test/fixture"
	"postern/test/want"
)

// report is an install script that writes down what it can see.
const report = `sockets=$(ls -l /proc/$$/fd/ | grep -cE ' ([3-9]|[0-9]{2,}) -> socket')
exec >seen 2>&1
echo "seen by $(id -u) with $sockets sockets and the interfaces" $(ip -o link | cut -d: -f2) only
cat /postern-npm/npmrc /etc/apt/sources.list /proc/[0-9]*/environ
touch /etc/planted
echo "end of $(id -u)"`

func packNPM(files fixture.Files) []byte {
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
	const secret = "real-s3cr3t-0123456789"
	const manifest = `{"name": "@acme/probe", "version": "1.0.0", "scripts": {"postinstall": "sh report"}`
	registry := fixture.NewOrigin(t, nil, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Header.Get("Authorization") != "Bearer "+secret:
			w.WriteHeader(http.StatusUnauthorized)
		case strings.HasSuffix(r.URL.Path, ".tgz"):
			_, _ = w.Write(packNPM(fixture.Files{"package.json": manifest + "}", "report": report}))
		default:
			fmt.Fprintf(w, `{"name": "@acme/probe", "versions": {"1.0.0": %s, "dist": {"tarball": "http://%s/probe.tgz"}}}}`, manifest, r.Host)
		}
	})
	address := registry.Addr.String()
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	t.Setenv("npm_config_@acme:registry", "http://"+address+"/")
	t.Setenv("npm_config_//"+address+"/:_authToken", secret)
	built, err := Build(t.Context(), Options{Name: "probe", Agent: &Agent{NPM: []string{"@acme/probe@1.0.0"}}, Progress: t.Output()})
	want.NoError(t, err)

	disk := fixture.Must(os.ReadFile(built.RootFS))
	want.Equal(t, bytes.Contains(disk, []byte(secret)), false)
	want.Equal(t, bytes.Contains(disk, []byte(address)), false)
	seen := string(regexp.MustCompile(`(?s)seen by \d+ .*?end of \d+`).Find(disk))
	want.Has(t, seen, "seen by 65432 with 0 sockets and the interfaces lo only", "npm_package_name=@acme/probe",
		"npmrc: No such file", "sources.list: Permission denied", "planted': Permission denied")
	want.Lacks(t, seen, "MMDEBSTRAP")
	want.Equal(t, fixture.Must(Build(t.Context(), Options{Name: "probe"})).Dir, built.Dir)
}
