package client

import (
	"fmt"
	"html"
	"net/url"
	"strings"
)

// Settings point a guest's clients at registries.
type Settings struct {
	Env []string
	// Files maps a path, which may start with "~/", to its content.
	Files map[string]string
}

// Guest returns the settings for the registries of one kind. Most clients take only the first.
func Guest(kind string, registries []*url.URL) Settings {
	first := registries[0].String()
	var all []string
	for _, registry := range registries {
		all = append(all, registry.String())
	}
	switch kind {
	case "npm":
		return Settings{Env: []string{
			"npm_config_registry=" + first + "/", "YARN_REGISTRY=" + first, "YARN_NPM_REGISTRY_SERVER=" + first, "BUN_CONFIG_REGISTRY=" + first,
			// An audit is an upload, and the others fetch what no task asked for.
			"npm_config_audit=false", "npm_config_fund=false", "npm_config_update_notifier=false",
		}}
	case "pypi":
		env := []string{"PIP_INDEX_URL=" + first + "/", "UV_DEFAULT_INDEX=" + first, "PIP_DISABLE_PIP_VERSION_CHECK=1"}
		if len(all) > 1 {
			env = append(env, "PIP_EXTRA_INDEX_URL="+strings.Join(all[1:], " "))
		}
		if registries[0].Scheme == "http" {
			env = append(env, "PIP_TRUSTED_HOST="+registries[0].Host)
		}
		return Settings{Env: env}
	case "go":
		return Settings{Env: []string{"GOPROXY=" + strings.Join(all, ",")}}
	case "cargo":
		return oneFile("~/.cargo/config.toml", "[source.crates-io]\nreplace-with = \"postern\"\n\n[source.postern]\nregistry = %q\n", "sparse+"+first+"/")
	case "maven":
		return oneFile("~/.m2/settings.xml",
			"<settings><mirrors><mirror><id>postern</id><mirrorOf>*</mirrorOf><url>%s</url></mirror></mirrors></settings>\n", html.EscapeString(first))
	case "apt":
		return aptSettings(all)
	}
	settings := oneFile("/etc/docker/daemon.json", "{\"registry-mirrors\": [%q]}\n", first)
	settings.Files["/etc/containers/registries.conf.d/postern.conf"] = fmt.Sprintf("unqualified-search-registries = [%q]\n", registries[0].Host)
	return settings
}

func oneFile(path, format, value string) Settings {
	return Settings{Files: map[string]string{path: fmt.Sprintf(format, value)}}
}

// aptSettings leaves the release's name for the guest's agent to fill in.
func aptSettings(registries []string) Settings {
	const list = "/run/postern/sources.list"
	settings := oneFile("/etc/apt/apt.conf.d/90postern-registry", "Dir::Etc::SourceList %q;\nDir::Etc::SourceParts \"/dev/null\";\n", list)
	for _, registry := range registries {
		suite := "${VERSION_CODENAME}"
		if strings.HasSuffix(registry, "-security") {
			suite += "-security"
		}
		settings.Files[list] += "deb " + registry + " " + suite + " main\n"
	}
	return settings
}
