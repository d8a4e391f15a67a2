package image

import (
	"context"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
)

// fallbackSuite is built on a host that has no Debian sources of its own.
const fallbackSuite = "bookworm"

// hostApt is how this host reaches Debian's packages.
type hostApt struct {
	suite    string
	codename string   // of the suite, which may be "stable"
	sources  []source // none means mmdebstrap's default
	settings string   // apt's download settings; may hold proxy passwords
	auth     string   // auth.conf entries
}

func readHostApt(ctx context.Context) hostApt {
	ask := func(program string, args ...string) string {
		out, _ := exec.CommandContext(ctx, program, args...).Output()
		return string(out)
	}
	etcApt := "/etc/apt"
	if _, value, ok := strings.Cut(ask("apt-config", "shell", "ETC", "Dir::Etc/d"), "="); ok {
		etcApt = strings.Trim(value, "'\n")
	}
	host := hostApt{settings: downloadSettings(ask("apt-config", "dump")), auth: readAuth(etcApt)}
	release, _ := os.ReadFile("/etc/os-release")
	origins := parseOrigins(ask("apt-get", "indextargets", "--format", "$(REPO_URI) $(RELEASE) $(ORIGIN)"))
	if codename := debianCodename(string(release)); codename != "" {
		host.codename = codename
		host.suite, host.sources = debianSources(readSources(etcApt), codename, origins)
	}
	if host.sources == nil {
		host.suite, host.codename = fallbackSuite, fallbackSuite
	}
	return host
}

func (h hostApt) describe() string {
	if h.sources == nil {
		return "mmdebstrap's default mirror"
	}
	return h.sources[0].public().url.String()
}

var (
	debianID     = regexp.MustCompile(`(?m)^ID="?debian"?$`)
	codenameLine = regexp.MustCompile(`(?m)^VERSION_CODENAME="?(\w+)`)

	// Only how to download carries over: no hook, folder or pin of the host's.
	downloadSetting = regexp.MustCompile(`(?mi)^Acquire::(https?::\S+|Retries|ForceIPv[46]|Check-Date|Check-Valid-Until) ".+";\n`)
	// A mirror of a past state of the archive needs these in the guest too.
	dateSetting = regexp.MustCompile(`(?mi)^Acquire::(Check-Date|Check-Valid-Until) "\w+";\n`)
)

func debianCodename(osRelease string) string {
	if match := codenameLine.FindStringSubmatch(osRelease); match != nil && debianID.MatchString(osRelease) {
		return match[1]
	}
	return ""
}

func downloadSettings(dump string) string {
	return strings.Join(downloadSetting.FindAllString(dump, -1), "")
}

func parseOrigins(targets string) map[string]string {
	origins := map[string]string{}
	for line := range strings.Lines(targets) {
		words := strings.Fields(line)
		if len(words) < 3 {
			continue
		}
		if address, err := url.Parse(words[0]); err == nil {
			origins[source{url: address, suite: words[1]}.key()] = strings.Join(words[2:], " ")
		}
	}
	return origins
}

// readAuth returns the entries that this user may read.
func readAuth(etcApt string) string {
	files, _ := filepath.Glob(filepath.Join(etcApt, "auth.conf.d", "*.conf"))
	var entries strings.Builder
	for _, file := range append([]string{filepath.Join(etcApt, "auth.conf")}, files...) {
		if data, err := os.ReadFile(file); err == nil {
			entries.WriteString(string(data) + "\n")
		}
	}
	return entries.String()
}
