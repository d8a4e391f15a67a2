//go:build linux

package e2e

import (
	"io"
	"log"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"postern/test/fixture"
	"postern/test/want"
)

// dockerWorld boots the image that test/tools/docker/install builds.
func dockerWorld(t *testing.T) *world {
	needProgram(t, "postern-docker-image")
	w := guestWorld(t)
	w.machine = append(w.machine, "--memory", "1G", "--image", strings.TrimSpace(w.sh("postern-docker-image").stdout))
	return w
}

// dockerd waits only 15 s for a containerd of its own, which an emulated guest on a busy host can miss.
const startDocker = `start() { "${@:2}" >/tmp/$2.log 2>&1 & until grep -qs "$1" /tmp/$2.log; do sleep 2; kill -0 $! || { cat /tmp/$2.log; break; }; done; }
	start 'successfully booted' containerd; start 'API listen' dockerd --group agent
`

// The image has the guest's own curl and roots, as they were before this sandbox's CA joined them.
const importBase = `mkdir -p /tmp/base/bin /tmp/base/etc/ssl/certs; cp /bin/busybox /tmp/base/bin; ln -s busybox /tmp/base/bin/sh
	cp /usr/share/ca-certificates/mozilla/ISRG_Root_X1.crt /tmp/base/etc/ssl/certs/ca-certificates.crt
	tar -ch -C /tmp/base --exclude bin/sh . -C / usr/bin/curl $(ldd /usr/bin/curl | grep -o '/[^ ]*' | cut -c2-) >/tmp/base.tar
	tar -rf /tmp/base.tar -C /tmp/base ./bin/sh; docker import /tmp/base.tar base >/dev/null
`

const composeFile = `
version: "3"
services:
  web:
    image: base
    command: sh -c 'echo from-web >/index.html; exec busybox httpd -f -h /'
  client:
    build: .
    command: busybox sleep 3600
    privileged: true
`

func TestPinnedContainmentUnderCompose(t *testing.T) {
	w := dockerWorld(t)
	allowed, denied := w.https("a.example", fixture.OK), w.https("b.example", fixture.OK)
	w.write("app/compose.yaml", composeFile)
	w.write("app/Dockerfile", "FROM base\nRUN curl -fsS https://a.example/build\n")
	sh := w.shell("--allow a.example --workspace app --env COMPOSE_HTTP_TIMEOUT=600")
	want.Equal(t, sh.do(startDocker+importBase), "")
	want.Has(t, sh.do("docker-compose -p app up -d && docker info -f 'up on {{.Driver}}'"), "up on overlay2")
	sh.do(`client() { docker exec $(docker ps -qf name=client) sh -c "$1"; }`)

	// With no variables, curl has only the container's own bundle.
	want.Equal(t, sh.do(`client 'curl -s --retry 9 --retry-connrefused web; busybox grep nameserver /etc/resolv.conf
		busybox env -i /usr/bin/curl -s https://a.example/run; busybox grep -c BEGIN $NODE_EXTRA_CA_CERTS'`), "from-web\nnameserver 127.0.0.11\nok\n1")
	want.Equal(t, sh.do(`client 'for u in https://b.example 198.19.0.7 198.18.0.1:8080; do curl -so /dev/null -w "%{http_code} " $u; done
		busybox ping -c 1 -W 1 a.example >/dev/null'`), "403 403 403")
	w.awaitLog("drop     icmp")

	// The guest's packet rules are its own: it may send an allowed name elsewhere, forge its source, or drop them all.
	want.Equal(t, sh.do(`a=$(getent hosts a.example | cut -d' ' -f1); b=$(getent hosts b.example | cut -d' ' -f1)
		try() { client "curl -s -m $1 -o /dev/null -w '%{http_code} ' --resolve a.example:443:$a https://a.example/escape"; }
		nat() { nft "table ip own { chain $1 { type nat hook $1 priority -150; ip daddr $a tcp dport 443 $2; }; }"; }
		nat prerouting "dnat to $b"; try 60; nft delete table ip own
		nat postrouting "snat to 198.18.0.9"; try 2; nft flush ruleset; try 2`), "403 000 000")
	w.awaitLog("drop     forged")
	want.Equal(t, denied.Connections.Load(), 0)
	want.Equal(t, sh.do("code https://a.example/after"), "200")
	want.Equal(t, allowed.Lines(), []string{"GET /build", "GET /run", "GET /after"})
	want.Equal(t, len(w.resolver.Asked()), 0)
}

func TestPinnedDockerPullsAndBuildsForAnOrdinaryUser(t *testing.T) {
	w := dockerWorld(t)
	mirror := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	w.https("mirror.example", mirror.ServeHTTP)
	const roots = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"
	want.NoError(t, remote.Write(fixture.Must(name.ParseReference(fixture.NewOrigin(t, nil, mirror.ServeHTTP).Addr.String()+"/library/small:1")),
		container(v1.Config{}, layer("bin/busybox", busybox(t), "bin/sh", "-> busybox", "roots", roots, "etc/ssl/cert.pem", "-> /roots"))))
	w.write("app/Dockerfile", "FROM small:1\nRUN busybox grep -c BEGIN /roots >/seen\n")
	sh := w.shell("--registry oci=https://mirror.example --workspace app")
	want.Equal(t, sh.do(startDocker), "")
	// The first handshake loads the roots, for which an emulated guest on a busy host can need more than Docker's 10 s.
	want.Has(t, sh.do("for try in 1 2 3; do runuser -u agent -- docker pull small:1 && break; done"), "Downloaded newer image")
	for _, buildKit := range []string{"0", "1"} {
		want.Equal(t, sh.do(`DOCKER_BUILDKIT=`+buildKit+` runuser -u agent -- docker build --no-cache -t built . >/tmp/log 2>&1 || cat /tmp/log
			cd $(mktemp -d); docker export $(docker create built sh) | tar -x; cat seen roots; find . -name 'postern*' -o -name usr; cd /workspace`),
			"2\n"+strings.TrimSpace(roots))
	}
}
