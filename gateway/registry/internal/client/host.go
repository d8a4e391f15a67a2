// Package client reads the host's package managers' settings, and writes the guest's.
package client

import (
	"cmp"
	"context"
	"encoding/json"
	"encoding/xml"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/pelletier/go-toml/v2"

	"postern/internal/text"
)

// HostURLs returns the registries that the host's client of a kind is set to.
func HostURLs(kind string) []string {
	var found []string
	switch kind {
	case "npm":
		found = []string{firstOf([]string{"npm_config_registry", "NPM_CONFIG_REGISTRY"}, func() string { return ask("npm", "config", "get", "registry") })}
	case "pypi":
		found = []string{firstOf([]string{"PIP_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL"}, pipIndex)}
	case "go":
		found = strings.FieldsFunc(firstOf([]string{"GOPROXY"}, func() string { return ask("go", "env", "GOPROXY") }), func(r rune) bool { return r == ',' || r == '|' })
	case "cargo":
		found = []string{cargoIndex()}
	case "maven":
		var settings struct {
			Mirrors []string `xml:"mirrors>mirror>url"`
		}
		_ = xml.Unmarshal(readFile(home(".m2/settings.xml")), &settings) // Without it, the user is asked.
		found = settings.Mirrors
	case "apt":
		found = strings.Fields(ask("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"))
		slices.Sort(found)
	case "oci":
		var daemon struct {
			Mirrors []string `json:"registry-mirrors"`
		}
		_ = json.Unmarshal(readFile("/etc/docker/daemon.json"), &daemon) // Without it, the user is asked.
		found = daemon.Mirrors
	}
	for i := range found {
		found[i] = strings.TrimPrefix(strings.TrimSpace(found[i]), "sparse+")
	}
	return slices.DeleteFunc(slices.Compact(found), func(address string) bool { return !strings.HasPrefix(address, "http") })
}

func firstOf(variables []string, otherwise func() string) string {
	for _, name := range variables {
		if value := os.Getenv(name); value != "" {
			return value
		}
	}
	return otherwise()
}

// ask runs a client outside the working folder, whose own settings a task may have written.
func ask(program string, args ...string) string {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = "/"
	cmd.Env = append(os.Environ(), "COLUMNS=1000", "npm_config_update_notifier=false")
	out, _ := cmd.Output() // A client that is missing has no setting.
	return strings.TrimSpace(string(out))
}

func home(name string) string {
	dir, _ := os.UserHomeDir()
	return filepath.Join("/", dir, name)
}

func readFile(path string) []byte {
	content, _ := os.ReadFile(path)
	return text.Decode(content)
}

var pipDefault = regexp.MustCompile(`(?s)--index-url <url>.*?\(default\s+(https?://[^\s)]+)`)

func pipIndex() string {
	for _, key := range []string{"install.index-url", "global.index-url"} {
		if value := ask("python3", "-m", "pip", "config", "get", key); value != "" {
			return value
		}
	}
	if match := pipDefault.FindStringSubmatch(ask("python3", "-m", "pip", "install", "--help")); match != nil {
		return match[1]
	}
	return ""
}

func cargoIndex() string {
	var config struct {
		Source map[string]struct {
			ReplaceWith string `toml:"replace-with"`
			Registry    string
		}
		Registries map[string]struct{ Index string }
	}
	_ = toml.Unmarshal(readFile(filepath.Join(cmp.Or(os.Getenv("CARGO_HOME"), home(".cargo")), "config.toml")), &config) // Without it, the user is asked.
	mirror := config.Source["crates-io"].ReplaceWith
	if index := cmp.Or(config.Source[mirror].Registry, config.Registries[mirror].Index); strings.HasPrefix(index, "sparse+") {
		return index
	}
	return ""
}

// NPMToken returns the token that the user's .npmrc has for a registry, given without its scheme.
func NPMToken(registry string) (token string) {
	longest := 0
	for line := range strings.Lines(string(readFile(cmp.Or(os.Getenv("NPM_CONFIG_USERCONFIG"), home(".npmrc"))))) {
		key, value, _ := strings.Cut(line, "=")
		scope, isToken := strings.CutSuffix(strings.TrimSpace(key), ":_authToken")
		scope = strings.TrimSuffix(scope, "/") + "/"
		if isToken && len(scope) > max(longest, 2) && strings.HasPrefix("//"+registry+"/", scope) {
			token = strings.Trim(value, "\"' \r\n")
			longest = len(scope)
		}
	}
	if name, isVariable := strings.CutPrefix(token, "${"); isVariable {
		return os.Getenv(strings.TrimSuffix(name, "}"))
	}
	return token
}
