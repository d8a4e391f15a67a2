package client

import (
	"cmp"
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

// kept starts a file's content to have the guest's agent add the rest to what the file holds.
const kept = "${KEPT}"

// Guest returns the settings for the registries of one kind. Most clients take only the first.
// They are in files as well as in variables, which sudo and many task runners drop.
// uvIndex is nil unless uv must see another index, which the gateway stands in for.
func Guest(kind string, registries []*url.URL, uvIndex *url.URL) Settings {
	first := registries[0].String()
	var all []string
	for _, registry := range registries {
		all = append(all, registry.String())
	}
	switch kind {
	case "npm":
		return npmSettings(first)
	case "pypi":
		return pythonSettings(registries, cmp.Or(uvIndex, registries[0]).String())
	case "go":
		setting := "GOPROXY=" + strings.Join(all, ",")
		return Settings{Env: []string{setting}, Files: map[string]string{"~/.config/go/env": kept + setting + "\n"}}
	case "cargo":
		return oneFile("~/.cargo/config.toml", "[source.crates-io]\nreplace-with = \"postern\"\n\n[source.postern]\nregistry = %q\n", "sparse+"+first+"/")
	case "maven":
		settings := oneFile("~/.m2/settings.xml",
			"<settings><mirrors><mirror><id>postern</id><mirrorOf>*</mirrorOf><url>%s</url></mirror></mirrors></settings>\n", html.EscapeString(first))
		// Java takes the home from /etc/passwd, where it may be another than the sandbox's.
		settings.Files["~/.mavenrc"] = kept + `MAVEN_OPTS="-Duser.home=$HOME $MAVEN_OPTS"` + "\n"
		return settings
	case "apt":
		return aptSettings(all)
	}
	settings := oneFile("/etc/docker/daemon.json", "{\"registry-mirrors\": [%q]}\n", first)
	settings.Files["/etc/containers/registries.conf.d/postern.conf"] = fmt.Sprintf("unqualified-search-registries = [%q]\n", registries[0].Host)
	return settings
}

func npmSettings(registry string) Settings {
	settings := Settings{
		Env: []string{
			"pnpm_config_registry=" + registry + "/", "pnpm_config_update_notifier=false",
			"YARN_REGISTRY=" + registry, "YARN_NPM_REGISTRY_SERVER=" + registry, "BUN_CONFIG_REGISTRY=" + registry,
		},
		Files: map[string]string{"~/.npmrc": kept, "~/.yarnrc": kept + fmt.Sprintf("registry %q\n", registry)},
	}
	// An audit is an upload, and the last two fetch what no task asked for.
	for _, setting := range [][2]string{{"registry", registry + "/"}, {"audit", "false"}, {"fund", "false"}, {"update-notifier", "false"}} {
		settings.Env = append(settings.Env, "npm_config_"+strings.ReplaceAll(setting[0], "-", "_")+"="+setting[1])
		settings.Files["~/.npmrc"] += setting[0] + "=" + setting[1] + "\n"
	}
	return settings
}

func pythonSettings(indexes []*url.URL, uvIndex string) Settings {
	options := [][2]string{{"index-url", indexes[0].String() + "/"}, {"disable-pip-version-check", "1"}}
	var others []string
	for _, index := range indexes[1:] {
		others = append(others, index.String())
	}
	if others != nil {
		options = append(options, [2]string{"extra-index-url", strings.Join(others, " ")})
	}
	if indexes[0].Scheme == "http" {
		options = append(options, [2]string{"trusted-host", indexes[0].Host})
	}
	// pip merges its files. This one goes before the image's /etc/pip.conf, and leaves that whole.
	const pipFile = "~/.pip/pip.conf"
	settings := oneFile("/etc/uv/uv.toml", "[[index]]\nurl = %q\ndefault = true\n", uvIndex)
	settings.Env = []string{"UV_DEFAULT_INDEX=" + uvIndex}
	settings.Files[pipFile] = "[global]\n"
	for _, option := range options {
		settings.Env = append(settings.Env, "PIP_"+strings.ToUpper(strings.ReplaceAll(option[0], "-", "_"))+"="+option[1])
		settings.Files[pipFile] += option[0] + " = " + option[1] + "\n"
	}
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
