package image

import (
	"cmp"
	"context"
	"crypto/sha512"
	"crypto/tls"
	"crypto/x509"
	_ "embed"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpproxy"
)

// npm is its makers' own package. Debian's takes hundreds of packages, and in
// Debian 12 it would also install each agent's build for musl.
const (
	npmArchive   = "npm/-/npm-10.9.11.tgz"
	npmIntegrity = "PakPh1DVnNuaxWehZ9dDQcvBAmpJq7knHiDWKGSxT58V11cDVCZzLh2N+pjMUaT2aKbjzfpbgtc8MXMegN7IjA=="
	maxNPMBytes  = 32 << 20
	npmTimeout   = 5 * time.Minute
)

// npmFolder is in the tree only while npmScript runs.
const npmFolder = "postern-npm"

//go:embed npm.sh
var npmScript string

// withAgent adds Node, npm and the agent's packages to the job.
func (b bootstrap) withAgent(ctx context.Context, agent Agent) (bootstrap, error) {
	if b.mode != "unshare" {
		return b, errors.New("npm's install scripts run in namespaces, and this process may not make any: build the image outside this container, or give it CAP_SYS_ADMIN")
	}
	node := max(agent.Node, oldestNode)
	if newer := b.host.withNode(node); newer.suite != b.host.suite {
		printProgress(b.progress, "Debian %s has no Node %d, so your mirror must carry Debian %s", b.host.suite, node, newer.suite)
		b.host = newer
	}
	settings, err := readHostNPM()
	if err != nil {
		return b, err
	}
	roots, err := settings.roots()
	if err != nil {
		return b, err
	}
	archive, err := settings.download(ctx, npmArchive, npmIntegrity, roots)
	if err != nil {
		return b, fmt.Errorf("download npm: %w. Check the registry, token, proxy and cafile in ~/.npmrc", err)
	}
	b.packages = slices.Concat(agentPackages, agent.Packages, b.packages)
	b.npmFiles = map[string]string{
		"npm.sh": npmScript, "npm.tgz": string(archive), "npmrc": settings.file(), "roots.pem": roots,
		"wanted": strings.Join(append([]string{strconv.Itoa(node)}, agent.NPM...), " ") + "\n",
	}
	return b, nil
}

// download returns a file of the registry if its SHA-512 is integrity.
func (h hostNPM) download(ctx context.Context, name, integrity, roots string) ([]byte, error) {
	registry, err := url.Parse(h["registry"])
	if err != nil || registry.Host == "" {
		return nil, errors.New("the registry is not a URL")
	}
	ctx, cancel := context.WithTimeout(ctx, npmTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, registry.JoinPath(name).String(), nil)
	if err != nil {
		return nil, err
	}
	if login := h.authorization(registry); login != "" {
		request.Header.Set("Authorization", login)
	}
	client := http.Client{Transport: h.transport(roots)}
	response, err := client.Do(request)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", registry.Host, errors.Unwrap(err))
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered %d %s for %s", registry.Host, response.StatusCode, http.StatusText(response.StatusCode), name)
	}
	content, err := io.ReadAll(io.LimitReader(response.Body, maxNPMBytes))
	if err != nil {
		return nil, err
	}
	if sum := sha512.Sum512(content); base64.StdEncoding.EncodeToString(sum[:]) != integrity {
		return nil, fmt.Errorf("%s from %s is not the file that was published", name, registry.Host)
	}
	return content, nil
}

func (h hostNPM) transport(roots string) *http.Transport {
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM([]byte(roots))
	proxy := cmp.Or(h["https-proxy"], h["proxy"])
	if proxy == "null" || proxy == "false" {
		proxy = ""
	}
	choose := (&httpproxy.Config{HTTPProxy: proxy, HTTPSProxy: proxy, NoProxy: h["noproxy"]}).ProxyFunc()
	return &http.Transport{
		Proxy:              func(r *http.Request) (*url.URL, error) { return choose(r.URL) },
		TLSClientConfig:    &tls.Config{RootCAs: pool, InsecureSkipVerify: h["strict-ssl"] == "false"},
		DisableKeepAlives:  true,
		DisableCompression: true,
	}
}

// authorization finds the login with the longest path that the registry's address starts with.
func (h hostNPM) authorization(registry *url.URL) string {
	for folder := path.Clean("/" + registry.Path); ; folder = path.Dir(folder) {
		scope := "//" + registry.Host + strings.TrimSuffix(folder, "/")
		get := func(key string) string { return cmp.Or(h[scope+"/:"+key], h[scope+":"+key]) }
		switch {
		case get("_authToken") != "":
			return "Bearer " + get("_authToken")
		case get("_auth") != "":
			return "Basic " + get("_auth")
		case get("username") != "":
			password, _ := base64.StdEncoding.DecodeString(get("_password")) // The registry refuses a damaged one.
			return "Basic " + base64.StdEncoding.EncodeToString([]byte(get("username")+":"+string(password)))
		case folder == "/":
			return ""
		}
	}
}
