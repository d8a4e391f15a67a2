//go:build linux

package main

import (
	"crypto/rand"
	"crypto/sha512"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strings"
	"syscall"

	"postern/test/fixture"
	"postern/test/rig"
)

const (
	toolsHost  = "tools.example"
	toolsURL   = "https://" + toolsHost + ":8443"
	toolsFlags = " --upstream-ca ca.pem --service " + toolsHost + ":8443 --allow " + toolsHost + ":8443"
)

// serveTools serves handler at toolsURL until stop is called.
func (b bench) serveTools(handler http.Handler) (stop func()) {
	server := &http.Server{Handler: handler, ErrorLog: log.New(io.Discard, "", 0)}
	go server.Serve(tls.NewListener(fixture.Must(net.Listen("tcp", "127.0.0.1:8443")), b.CA.TLS(toolsHost))) //nolint:errcheck // It ends with Close.
	return func() { server.Close() }
}

func noise(size int) string {
	content := make([]byte, size*3/4)
	rand.Read(content)
	return base64.StdEncoding.EncodeToString(content)
}

// npmProject writes a project with 300 packages, each of 10 files of 10 KB.
func (b bench) npmProject() http.Handler {
	registry := fixture.NewRegistry(toolsURL, "")
	var needs, locked []string
	for i := range 300 {
		name := fmt.Sprint("p", i)
		files := fixture.Files{"package/package.json": fmt.Sprintf(`{"name": %q, "version": "1.0.0"}`, name)}
		for j := range 10 {
			files[fmt.Sprint("package/", j, ".js")] = noise(10_000)
		}
		tarball, path := fixture.Gzip(files.Tar()), fmt.Sprintf("%s/%s/-/%[2]s-1.0.0.tgz", fixture.NPMPath, name)
		sum := sha512.Sum512(tarball)
		registry.Put(path, tarball)
		needs = append(needs, fmt.Sprintf(`%q: "1.0.0"`, name))
		locked = append(locked, fmt.Sprintf(`"node_modules/%s": {"version": "1.0.0", "resolved": %q, "integrity": "sha512-%s"}`, name, toolsURL+path, base64.StdEncoding.EncodeToString(sum[:])))
	}
	project := `{"name": "project", "dependencies": {` + strings.Join(needs, ",") + "}}"
	fixture.Files{"package.json": project, "package-lock.json": `{"lockfileVersion": 3, "packages": {"": ` + project + "," + strings.Join(locked, ",") + "}}"}.Write(b, b.Dir)
	return registry
}

func (b bench) tools() {
	mux, git, files := http.NewServeMux(), fixture.NewGitHost(b), fixture.Files{}
	for i := range 2000 {
		files[fmt.Sprint(i%50, "/", i)] = noise(20_000)
	}
	git.Add("site", files)
	mux.Handle("/site.git/", git)
	mux.Handle("/", b.npmProject())
	defer b.serveTools(mux)()
	s := b.Serve(noVMM + toolsFlags)
	defer s.Stop(syscall.SIGKILL)
	sandbox := s.Create()
	header("In ms", "Direct", "Through Postern, `--vmm none`")
	for _, tool := range [][2]string{
		{"`npm ci`, 300 packages", "npm ci --globalconfig none --loglevel error --no-audit --no-update-notifier --cache cache --registry " + toolsURL + fixture.NPMPath + " >/dev/null"},
		{"`git clone`, 2,000 files, 40 MB", "git clone -q " + toolsURL + "/site.git"},
	} {
		var direct, through []float64
		script := "cd " + b.Dir + "; " + tool[1]
		for range *rounds {
			b.Output("rm", "-rf", "cache", "node_modules", "site")
			direct = append(direct, milliseconds(func() {
				b.Output("env", "-i", "PATH="+os.Getenv("PATH"), "HOME="+b.Dir, "NODE_EXTRA_CA_CERTS="+b.Path("ca.pem"), "GIT_SSL_CAINFO="+b.Path("ca.pem"), "sh", "-ec", script)
			}))
			b.Output("rm", "-rf", "cache", "node_modules", "site")
			through = append(through, milliseconds(func() {
				if failure := rig.In(sandbox, "sh", "-ec", script); failure != "" {
					b.Fatal(failure)
				}
			}))
		}
		row(tool[0], figure(median(direct)), figure(median(through)))
	}
}
