// Package trust works out the files and variables that make a guest's programs
// trust one more certificate authority.
package trust

import (
	"bytes"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"sync"

	"postern/internal/guest/agentproto"
)

const (
	// CAFile holds the added authority alone.
	CAFile    = "/run/postern/ca.pem"
	javaStore = "/run/postern/cacerts"
)

// Where distributions keep their roots. The first is made if there is none.
var bundles = []string{
	"/etc/ssl/certs/ca-certificates.crt",
	"/etc/pki/tls/certs/ca-bundle.crt",
	"/etc/ssl/ca-bundle.pem",
	"/etc/ssl/cert.pem",
}

// Where update-ca-certificates and update-ca-trust look when they rebuild a bundle.
var anchors = []string{"/usr/local/share/ca-certificates", "/etc/pki/ca-trust/source/anchors"}

// For programs that bring their own roots. Each replaces them, so it names the whole bundle.
var bundleVariables = []string{
	"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO",
	"AWS_CA_BUNDLE", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "HTTPLIB2_CA_CERTS", "NIX_SSL_CERT_FILE", "HEX_CACERTS_PATH",
}

// The policy folders of Chromium and the browsers that are built from it.
var browsers = []string{"/etc/chromium", "/etc/chromium-browser", "/etc/opt/chrome", "/etc/opt/chrome_for_testing", "/etc/opt/edge"}

// Plan returns what to write and to set so that the system in root trusts ca
// as well as its own roots. With future set, it also provides for programs
// that are not installed yet.
func Plan(root fs.FS, ca []byte, future bool) (files []agentproto.File, env []string, err error) {
	added := certificates(ca)
	if len(added) == 0 {
		return nil, nil, errors.New("it holds no certificate in PEM")
	}
	// Written out again, so that nothing else in ca, such as a key, is spread.
	ca = nil
	var quoted []string
	for _, der := range added {
		ca = append(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})...)
		quoted = append(quoted, `"`+base64.StdEncoding.EncodeToString(der)+`"`)
	}

	var trusted [][]byte
	for _, bundle := range bundles {
		if roots, err := fs.ReadFile(root, bundle[1:]); err == nil {
			if len(files) == 0 {
				trusted = parsedRoots(roots)
			}
			files = append(files, agentproto.File{Path: bundle, Data: slices.Concat(roots, []byte("\n"), ca)})
		}
	}
	if len(files) == 0 {
		files = append(files, agentproto.File{Path: bundles[0], Data: ca})
	}
	bundle := files[0]
	for _, name := range bundleVariables {
		env = append(env, name+"="+bundle.Path)
	}
	env = append(env, "NODE_EXTRA_CA_CERTS="+CAFile, "DENO_CERT="+CAFile, "JAVA_TOOL_OPTIONS=-Djavax.net.ssl.trustStore="+javaStore)
	files = append(files, agentproto.File{Path: CAFile, Data: ca}, agentproto.File{Path: javaStore, Data: javaKeyStore(slices.Concat(trusted, added))})

	policy := fmt.Appendf(nil, "{\"CACertificates\": [%s]}\n", strings.Join(quoted, ", "))
	for _, browser := range browsers {
		if _, err := fs.Stat(root, browser[1:]); err == nil || future {
			files = append(files, agentproto.File{Path: path.Join(browser, "policies/managed/postern.json"), Data: policy})
		}
	}
	if future {
		for _, folder := range anchors {
			files = append(files, agentproto.File{Path: path.Join(folder, "postern.crt"), Data: ca})
		}
	}
	return files, env, nil
}

// parsed is the last bundle that was read. A template's copies so need not parse theirs.
var parsed struct {
	sync.Mutex
	bundle []byte
	roots  [][]byte
}

func parsedRoots(bundle []byte) [][]byte {
	parsed.Lock()
	defer parsed.Unlock()
	if !bytes.Equal(bundle, parsed.bundle) {
		parsed.bundle, parsed.roots = bundle, certificates(bundle)
	}
	return parsed.roots
}

// WarmUp reads all that PlanWithSettings will.
func WarmUp(root fs.FS) {
	_, _, _ = PlanWithSettings(root, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE"}), true)
}

func certificates(bundle []byte) (ders [][]byte) {
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			ders = append(ders, block.Bytes)
		}
	}
	return ders
}
