//go:build linux && compose

package e2e

import (
	"compress/gzip"
	"io"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"postern/test/fixture"
	"postern/test/want"
)

const composeProfiles = `
allow: [registry.example, allowed.example]
image_registry: [docker.io/library]
build_profile: builder
profiles:
  builder:
    allow: [download.docker.com]
    service: [download.docker.com:443=APT, index.docker.io:443=HUB]
`

// `make test-compose` runs this, with the stand-ins of test/tools/compose/prepare.
func TestInspectRunsTwoComposeServices(t *testing.T) {
	prepared := filepath.Join(os.Getenv("TOOLS"), "compose")
	w := guestWorld(t)
	images := registry.New(registry.Logger(log.New(io.Discard, "", 0))).ServeHTTP
	hub := w.https("index.docker.io", images)
	w.https("registry.example", images)
	apt := w.https("download.docker.com", http.FileServer(http.Dir(filepath.Join(prepared, "site"))).ServeHTTP)
	allowed, refused := w.http("allowed.example", fixture.OK), w.http("refused.example", fixture.OK)

	base := fixture.Must(tarball.LayerFromFile(filepath.Join(prepared, "base.tar"), tarball.WithCompressionLevel(gzip.NoCompression)))
	files := []string{"bin/busybox", busybox(t)}
	for applet := range strings.FieldsSeq("sh sleep wget httpd mkdir pwd timeout") {
		files = append(files, "bin/"+applet, "-> /bin/busybox")
	}
	local := fixture.NewOrigin(t, nil, images).Addr.String()
	for path, content := range map[string]v1.Layer{"/library/ubuntu:24.04": base, "/small:1": layer(files...)} {
		want.NoError(t, remote.Write(fixture.Must(name.ParseReference(local+path)), container(v1.Config{}, content)))
	}

	w.write("serve.yaml", strings.NewReplacer("APT", apt.Addr.String(), "HUB", hub.Addr.String()).Replace(composeProfiles))
	w.serve("--config serve.yaml --memory 1G")
	w.inspect("compose")
	want.Has(t, strings.Join(apt.Lines(), "\n"), "/docker-ce.deb")
	want.Equal(t, allowed.Lines(), []string{"GET /"})
	want.Equal(t, refused.Connections.Load(), 0)
	want.Has(t, w.postern("audit", "show", "--decision", "deny").stdout, "refused.example")
}
