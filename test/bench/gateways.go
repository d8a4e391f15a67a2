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

// The origin plays GitHub and Anthropic, so that the policy can be the coding-agent example. Only its budget is raised.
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
	ssl_conf_command Ciphersuites TLS_AES_128_GCM_SHA256; ssl_session_tickets off;
	client_body_buffer_size 1m;`

// startOrigin answers only a request that has the secret.
func (b bench) startOrigin() {
	large := make([]byte, largeSize)
	rand.Read(large)
	fixture.Files{
		"hosts": "127.0.0.1 localhost " + host + " " + modelHost + " " + toolsHost + "\n", "large": string(large),
		"example.rego": strings.Replace(string(fixture.Must(os.ReadFile(examplePolicy+"/http.rego"))), "tokens >= ", "tokens >= 1000", 1),
		// This rule reads the end of the path, which is new each time, so no decision is remembered.
		"whole-path.rego": "package postern.http\ndeny contains `a key file` if endswith(input.path, `.pem`)\n",
		"leaf.pem":        string(b.CA.LeafPEM(host, modelHost)), "ca.key": string(b.CA.KeyPEM()),
		// nginx would answer a POST before its body has come, so it first takes the body in as a proxy to itself.
		"origin.conf": fmt.Sprintf(nginxStart+`access_log off; server { listen 127.0.0.1:443 ssl backlog=4096; root .;
			if ($http_x_token != %q) { return 401; }
			location %s { return 200 %q; }
			location %s { try_files /large =404; }
			location %s { proxy_pass http://model; proxy_http_version 1.1; proxy_pass_request_body off;
				proxy_set_header Connection ""; proxy_set_header Content-Length ""; } }
			upstream model { server 127.0.0.1:81; keepalive 8; keepalive_requests 100000000; }
			server { listen 127.0.0.1:81; default_type text/event-stream; return 200 %q; } }`,
			1, "origin", b.Secret, smallPath, strings.Repeat("x", smallSize), largePath, modelPath, fixture.ConversationAnswer),
	}.Write(b, b.Dir)
	modelFiles().Write(b, b.Dir)
	b.Check(syscall.Mount(b.Path("hosts"), "/etc/hosts", "", syscall.MS_BIND, "")) // This mount namespace is the run's own.
	b.Start("127.0.0.1:443", "nginx", "-e", "stderr", "-p", b.Dir, "-c", "origin.conf")
}

func (b bench) writeConfig() {
	fixture.Files{
		"postern.yaml": fmt.Sprintf(`{upstream_ca: ca.pem, service: ["%s:443", "%s:443"], limits: {log_size: 100G, handshakes: 100000},
			credentials: {token: {hosts: [%[1]s, %[2]s], from: "env:TOKEN", header: X-Token}}}`, host, modelHost),
	}.Write(b, b.Dir)
}

// A contender ends TLS, checks the host, adds the secret, logs a line and forwards over verified TLS.
type contender struct {
	name, program string
	// flags are set for Postern. profile names the files of its profiles.
	flags, profile string
	// start is set for the others. It returns the file of the CA that its clients must trust.
	start func(b bench, address string) (caFile string)
}

func (c contender) isPostern() bool { return c.start == nil }

func (c contender) isPeer() bool { return !c.isPostern() && c.name != relay }

const relay = "nginx, no policy"

var (
	examplePolicy = fixture.Must(filepath.Abs("rego/examples/coding-agent"))
	allowFlags    = "--config postern.yaml --allow " + host + " --allow " + modelHost
	regoFlags     = "--config postern.yaml --policy example.rego"
)

func (b bench) contenders() []contender {
	var all []contender
	for _, c := range []contender{
		{name: "Postern, --allow", flags: allowFlags, profile: "allow"},
		{name: "Postern, token budget", flags: "--config postern.yaml --policy budget.rego", profile: "budget"},
		{name: "Postern, Rego", flags: regoFlags, profile: "rego"},
		{name: "Postern, fresh Rego", flags: regoFlags + " --policy whole-path.rego", profile: "fresh"},
	} {
		c.program = b.Postern
		all = append(all, c)
		if *baseline != "" {
			c.name += " (baseline)"
			c.profile += "-baseline"
			c.program = fixture.Must(filepath.Abs(*baseline))
			all = append(all, c)
		}
	}
	return append(all,
		contender{name: "squid", program: "squid", start: squid(1)},
		contender{name: "squid, a worker per core", program: "squid", start: squid(runtime.NumCPU())},
		contender{name: "mitmproxy", program: "mitmdump", start: mitmproxy},
		contender{name: "iron-proxy", program: "iron-proxy", start: ironProxy},
		contender{name: relay, program: "nginx", start: nginx},
	)
}

func (b bench) auditDir(address string) string { return b.Path("audit-" + address) }

func (b bench) proxy(flags, address string) (d rig.Daemon, caFile string) {
	return b.startPostern(contender{program: b.Postern, flags: flags}, address)
}

func (b bench) startPostern(c contender, address string) (d rig.Daemon, caFile string) {
	caFile = b.Path(address + ".pem")
	args := []string{c.program, "proxy", "--listen", address, "--ca-out", caFile, "--audit", b.auditDir(address)}
	if *profiles != "" && c.profile != "" {
		dir := fixture.Must(filepath.Abs(*profiles))
		b.Check(os.MkdirAll(dir, 0o755))
		args = append([]string{"env", "POSTERN_PROFILE=" + filepath.Join(dir, c.profile)}, args...)
	}
	d = b.Start(address, append(args, strings.Fields(c.flags)...)...)
	b.awaitFile(caFile)
	return d, caFile
}

func (b bench) awaitFile(path string) {
	fixture.Eventually(b, path, func() bool {
		content, _ := os.ReadFile(path)
		return len(content) > 0
	})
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
`, workers, address, b.Dir, host+" "+modelHost, b.Secret, name)}.Write(b, b.Dir)
		b.Start(address, "squid", "--foreground", "-d1", "-n", name, "-f", b.Path(name))
		return b.Path("ca.pem")
	}
}

// mitmproxy adds no header to a request that it streams, so it streams only bodies larger than the model call.
func mitmproxy(b bench, address string) string {
	_, port, _ := strings.Cut(address, ":")
	b.Start(address, "mitmdump", "--listen-host", "127.0.0.1", "--listen-port", port, "--set", "confdir=mitm", "--set", "ssl_verify_upstream_trusted_ca=ca.pem",
		"--set", "stream_large_bodies=1m", "--set", "block_list=|!~d "+host+" & !~d "+modelHost+"|403", "--modify-headers", "|~q|X-Token|"+b.Secret)
	b.awaitFile(b.Path("mitm/mitmproxy-ca-cert.pem"))
	return b.Path("mitm/mitmproxy-ca-cert.pem")
}

func ironProxy(b bench, address string) string {
	fixture.Files{"iron.yaml": fmt.Sprintf(`dns: {enabled: false}
proxy: {http_listen: "127.0.0.1:0", https_listen: "127.0.0.1:0", tunnel_listen: %q, upstream_deny_cidrs: []}
metrics: {listen: "127.0.0.1:0"}
tls: {ca_cert: ca.pem, ca_key: ca.key}
transforms:
  - {name: allowlist, config: {domains: [%s, %s]}}
  - {name: secrets, config: {secrets: [{source: {type: env, var: TOKEN}, inject: {header: X-Token}, rules: [{host: %[2]s}, {host: %[3]s}]}]}}
`, address, host, modelHost)}.Write(b, b.Dir)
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
