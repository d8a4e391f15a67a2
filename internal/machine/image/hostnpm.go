package image

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"postern/internal/text"
)

// hostNPM is how this host reaches npm's packages: the keys of an .npmrc. It holds tokens.
// The files are read here, because npm shows no token and the host may have no npm.
type hostNPM map[string]string

const defaultNPMRegistry = "https://registry.npmjs.org/"

var (
	// Only how to download carries over.
	npmDownloadKey = regexp.MustCompile(`^((@[\w.-]+:)?registry|proxy|https-proxy|noproxy|ca|cafile|strict-ssl|//\S+:(_authToken|_auth|username|_password))$`)
	npmVariable    = regexp.MustCompile(`\$\{([^${}?]+)\??\}`)
	npmComment     = regexp.MustCompile(`\s*[;#].*`)
)

// readHostNPM takes, in rising order, the proxy variables, the global file, the user's file and npm's variables.
// It reads no project's file: a folder that an agent has worked in must not choose the registry.
func readHostNPM() (hostNPM, error) {
	h := hostNPM{"registry": defaultNPMRegistry}
	h.set("proxy", eitherCase("http_proxy"))
	h.set("https-proxy", eitherCase("https_proxy"))
	h.set("noproxy", eitherCase("no_proxy"))
	home, _ := os.UserHomeDir() // Without one there is no such file.
	for _, file := range []string{
		cmp.Or(eitherCase("npm_config_globalconfig"), globalNPMFile()),
		cmp.Or(eitherCase("npm_config_userconfig"), filepath.Join("/", home, ".npmrc")),
	} {
		content, err := os.ReadFile(file)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("read npm's settings: %w", err)
		}
		maps.Copy(h, parseNPMFile(string(text.Clean(content))))
	}
	for _, pair := range os.Environ() {
		const prefix = "npm_config_"
		name, value, _ := strings.Cut(pair, "=")
		if !strings.HasPrefix(strings.ToLower(name), prefix) {
			continue
		}
		key := name[len(prefix):]
		if !strings.HasPrefix(key, "//") {
			key = strings.ReplaceAll(strings.ToLower(key), "_", "-")
		}
		h.set(key, value)
	}
	if below, atHome := strings.CutPrefix(h["cafile"], "~/"); atHome {
		h["cafile"] = filepath.Join(home, below)
	}
	return h, nil
}

func eitherCase(name string) string { return cmp.Or(os.Getenv(name), os.Getenv(strings.ToUpper(name))) }

// globalNPMFile is beside Node's own folder, or where Debian keeps it.
func globalNPMFile() string {
	node, _ := exec.LookPath("node") // Without Node, the file that follows is not found.
	node, _ = filepath.EvalSymlinks(node)
	file := filepath.Join(node, "../../etc/npmrc")
	if _, err := os.Stat(file); err == nil && filepath.IsAbs(file) {
		return file
	}
	return "/etc/npmrc"
}

func (h hostNPM) set(key, value string) {
	if value != "" && npmDownloadKey.MatchString(key) {
		h[key] = value
	}
}

func parseNPMFile(content string) hostNPM {
	expand := func(s string) string {
		return npmVariable.ReplaceAllStringFunc(s, func(use string) string { return os.Getenv(strings.Trim(use, "${}?")) })
	}
	h := hostNPM{}
	for line := range strings.Lines(content) {
		key, value, _ := strings.Cut(line, "=")
		key, isList := strings.CutSuffix(expand(strings.TrimSpace(key)), "[]")
		value = strings.TrimSpace(value)
		if strings.HasPrefix(value, `"`) || strings.HasPrefix(value, "'") {
			value, _, _ = strings.Cut(value[1:], value[:1])
			value = strings.ReplaceAll(value, `\n`, "\n")
		} else {
			value = npmComment.ReplaceAllString(value, "")
		}
		if isList && h[key] != "" {
			value = h[key] + map[string]string{"ca": "\n", "noproxy": ","}[key] + value
		}
		h.set(key, expand(value))
	}
	return h
}

// roots returns the certificates that npm trusts here, as PEM.
func (h hostNPM) roots() (string, error) {
	files := []string{h["cafile"]}
	if h["cafile"] == "" {
		if strings.Contains(h["ca"], "BEGIN") {
			return h["ca"], nil
		}
		files = []string{cmp.Or(os.Getenv("SSL_CERT_FILE"), "/etc/ssl/certs/ca-certificates.crt"), os.Getenv("NODE_EXTRA_CA_CERTS")}
	}
	var roots strings.Builder
	for _, file := range slices.DeleteFunc(files, func(file string) bool { return file == "" }) {
		content, err := os.ReadFile(file)
		if err != nil {
			return "", fmt.Errorf("read the certificates that npm trusts (%w): name a file with npm's setting cafile", err)
		}
		roots.WriteString(string(text.Clean(content)) + "\n")
	}
	return roots.String(), nil
}

// file is the settings as an .npmrc, without the certificates.
func (h hostNPM) file() string {
	var lines strings.Builder
	for _, key := range slices.Sorted(maps.Keys(h)) {
		if key != "ca" && key != "cafile" {
			fmt.Fprintf(&lines, "%s=%q\n", key, h[key])
		}
	}
	return lines.String()
}
