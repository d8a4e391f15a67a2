//go:build linux

package main

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"postern/test/fixture"
	"postern/test/rig"
)

// The origin plays GitHub, so that the policy can be the coding-agent example as it is shipped.
const (
	host      = "api.github.com"
	smallPath = "/repos/acme/site/issues/"
	largePath = "/repos/acme/site/tarball/"
	smallSize = 1024
	largeSize = 32_000_000
)

const nginxStart = `daemon off; worker_processes %d; pid %s.pid; error_log stderr; events {}
http { client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
	keepalive_requests 100000000; ssl_protocols TLSv1.3; ssl_certificate leaf.pem; ssl_certificate_key leaf.pem;
	ssl_conf_command Ciphersuites TLS_AES_128_GCM_SHA256; ssl_session_tickets off;`

// startOrigin answers only a request that has the secret.
func (b bench) startOrigin() {
	large := make([]byte, largeSize)
	rand.Read(large)
	fixture.Files{
		"hosts": "127.0.0.1 localhost " + host + " " + toolsHost + "\n", "large": string(large),
		// This rule reads the end of the path, which is new each time, so no decision is remembered.
		"whole-path.rego": "package postern.http\ndeny contains `a key file` if endswith(input.path, `.pem`)\n",
		"leaf.pem":        string(b.CA.LeafPEM(host)), "ca.key": string(b.CA.KeyPEM()),
		"postern.yaml": fmt.Sprintf(`{upstream_ca: ca.pem, service: ["%s:443"], limits: {log_size: 100G, handshakes: 100000},
			credentials: {token: {hosts: [%[1]s], from: "env:TOKEN", header: X-Token}}}`, host),
		"origin.conf": fmt.Sprintf(nginxStart+`access_log off; server { listen 127.0.0.1:443 ssl backlog=4096; root .;
			if ($http_x_token != %q) { return 401; }
			location %s { return 200 %q; }
			location %s { try_files /large =404; } } }`, 1, "origin", b.Secret, smallPath, strings.Repeat("x", smallSize), largePath),
	}.Write(b, b.Dir)
	b.Check(syscall.Mount(b.Path("hosts"), "/etc/hosts", "", syscall.MS_BIND, "")) // This mount namespace is the run's own.
	b.Start("127.0.0.1:443", "nginx", "-e", "stderr", "-p", b.Dir, "-c", "origin.conf")
}

// A contender ends TLS, checks the host, adds the secret, logs a line and forwards over verified TLS.
type contender struct {
	name, program string
	// start returns the file of the CA that its clients must trust.
	start func(b bench, address string) (caFile string)
}

const (
	withAllow = "Postern, --allow"
	withRego  = "Postern, Rego"
	withFresh = "Postern, fresh Rego"
	relay     = "nginx, no policy"
)

var (
	examplePolicy = fixture.Must(filepath.Abs("rego/examples/coding-agent"))
	allowFlags    = "--config postern.yaml --allow " + host
	regoFlags     = "--config postern.yaml --policy " + examplePolicy

	contenders = []contender{
		{withAllow, "", postern(allowFlags)}, {withRego, "", postern(regoFlags)}, {withFresh, "", postern(regoFlags + " --policy whole-path.rego")},
		{"squid", "squid", squid(1)}, {"squid, a worker per core", "squid", squid(runtime.NumCPU())},
		{"mitmproxy", "mitmdump", mitmproxy}, {"iron-proxy", "iron-proxy", ironProxy}, {relay, "nginx", nginx},
	}
)

func (b bench) proxy(flags, address string) (rig.Daemon, string) {
	ca := b.Path(address + ".pem")
	d := b.Start(address, append([]string{b.Postern, "proxy", "--listen", address, "--ca-out", ca}, strings.Fields(flags)...)...)
	b.awaitFile(ca)
	return d, ca
}

func (b bench) awaitFile(path string) {
	fixture.Eventually(b, path, func() bool {
		content, _ := os.ReadFile(path)
		return len(content) > 0
	})
}

func postern(flags string) func(bench, string) string {
	return func(b bench, address string) string {
		_, ca := b.proxy(flags, address)
		return ca
	}
}

// squid bumps at the first step, its fastest way, and keeps certificates in memory.
func squid(workers int) func(bench, string) string {
	return func(b bench, address string) string {
		name := fmt.Sprint("squid", workers)
		for _, shared := range []string{"/dev/shm", "/run/squid"} {
			if workers > 1 {
				b.Check(os.MkdirAll(shared, 0o755))
				b.Check(syscall.Mount("tmpfs", shared, "tmpfs", 0, ""))
			}
		}
		fixture.Files{name: fmt.Sprintf(`workers %d
http_port %s worker-queues ssl-bump tls-cert=%[3]s/ca.pem tls-key=%[3]s/ca.key generate-host-certificates=on dynamic_cert_mem_cache_size=16MB
sslcrtd_program /usr/lib/squid/security_file_certgen
ssl_bump bump all
tls_outgoing_options cafile=%[3]s/ca.pem
acl allowed dstdomain -n %[4]s
http_access allow allowed
http_access deny all
request_header_add X-Token %[5]s allowed
cache deny all
cache_mem 0
read_ahead_gap 256 KB
access_log stdio:%[3]s/%[6]s.log buffer-size=64KB
cache_log /dev/null
pid_filename none
pinger_enable off
dns_nameservers 127.0.0.1
visible_hostname localhost
`, workers, address, b.Dir, host, b.Secret, name)}.Write(b, b.Dir)
		b.Start(address, "squid", "--foreground", "-d1", "-n", name, "-f", b.Path(name))
		return b.Path("ca.pem")
	}
}

func mitmproxy(b bench, address string) string {
	_, port, _ := strings.Cut(address, ":")
	b.Start(address, "mitmdump", "--listen-host", "127.0.0.1", "--listen-port", port, "--set", "confdir=mitm", "--set", "ssl_verify_upstream_trusted_ca=ca.pem",
		"--set", "stream_large_bodies=64k", "--set", "block_list=|!~d "+host+"|403", "--modify-headers", "|~q|X-Token|"+b.Secret)
	b.awaitFile(b.Path("mitm/mitmproxy-ca-cert.pem"))
	return b.Path("mitm/mitmproxy-ca-cert.pem")
}

func ironProxy(b bench, address string) string {
	fixture.Files{"iron.yaml": fmt.Sprintf(`dns: {enabled: false}
proxy: {http_listen: "127.0.0.1:0", https_listen: "127.0.0.1:0", tunnel_listen: %q, upstream_deny_cidrs: []}
metrics: {listen: "127.0.0.1:0"}
tls: {ca_cert: ca.pem, ca_key: ca.key}
transforms:
  - {name: allowlist, config: {domains: [%s]}}
  - {name: secrets, config: {secrets: [{source: {type: env, var: TOKEN}, inject: {header: X-Token}, rules: [{host: %[2]s}]}]}}
`, address, host)}.Write(b, b.Dir)
	b.Start(address, "env", "SSL_CERT_FILE=ca.pem", "iron-proxy", "-config", "iron.yaml")
	return b.Path("ca.pem")
}

func nginx(b bench, address string) string {
	fixture.Files{"relay.conf": fmt.Sprintf(nginxStart+`access_log relay.log;
		upstream origin { server 127.0.0.1:443; keepalive 64; keepalive_requests 100000000; }
		server { listen %s ssl reuseport; location / {
			proxy_pass https://origin; proxy_http_version 1.1; proxy_set_header Connection ""; proxy_set_header X-Token %s;
			proxy_max_temp_file_size 0; proxy_buffers 16 64k; proxy_buffer_size 64k;
			proxy_ssl_protocols TLSv1.3; proxy_ssl_verify on; proxy_ssl_trusted_certificate ca.pem; proxy_ssl_name %s; } } }`,
		runtime.NumCPU(), "relay", address, b.Secret, host)}.Write(b, b.Dir)
	b.Start(address, "nginx", "-e", "stderr", "-p", b.Dir, "-c", "relay.conf")
	return b.Path("ca.pem")
}
