package workspace

import (
	"cmp"
	"os"
	"os/user"
	"path"
	"strings"

	"postern/internal/text"
)

// gitSetting is one line of a git config file.
type gitSetting struct {
	key   string // "section.name" in lower case, without the subsection
	value string
}

// userGitConfigs lists the files that apply to every repository.
func userGitConfigs() []string {
	homes := []string{os.Getenv("HOME")}
	if caller := os.Getenv("SUDO_USER"); caller != "" {
		homes = append(homes, expandHome("~"+caller))
	}
	candidates := []string{
		"/etc/gitconfig", os.Getenv("GIT_CONFIG_SYSTEM"), os.Getenv("GIT_CONFIG_GLOBAL"),
		path.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), "."), "git/config"),
	}
	for _, home := range homes {
		candidates = append(candidates, path.Join(home, ".gitconfig"), path.Join(home, ".config/git/config"))
	}
	var files []string
	for _, file := range candidates {
		if path.IsAbs(file) {
			files = append(files, file)
		}
	}
	return files
}

func expandHome(name string) string {
	first, rest, _ := strings.Cut(name, "/")
	login, isHome := strings.CutPrefix(first, "~")
	if !isHome {
		return name
	}
	if login == "" {
		return os.Getenv("HOME") + "/" + rest
	}
	if account, err := user.Lookup(login); err == nil {
		return account.HomeDir + "/" + rest
	}
	return name
}

// readSetting returns "" for anything but a regular file of a config's size.
func readSetting(name string) string {
	if info, err := os.Stat(name); err != nil || !info.Mode().IsRegular() || info.Size() > 16<<20 {
		return ""
	}
	content, _ := os.ReadFile(name)
	return string(content)
}

// parseGitConfig reads what git-config(1) describes, and passes over the rest.
// Running git instead would need git, and its trust in the folder's owner.
func parseGitConfig(content string) []gitSetting {
	rest := string(text.Clean([]byte(content)))
	var settings []gitSetting
	section := ""
	for {
		rest = strings.TrimLeft(rest, " \t\r\n")
		if rest == "" {
			return settings
		}
		if rest[0] == '[' {
			section, rest = cutSection(rest[1:])
			continue
		}
		end := strings.IndexAny(rest, "=\n#;")
		if end < 0 || rest[end] != '=' {
			_, rest, _ = strings.Cut(rest, "\n")
			continue
		}
		setting := gitSetting{key: strings.ToLower(section + "." + strings.TrimSpace(rest[:end]))}
		setting.value, rest = cutValue(rest[end+1:])
		settings = append(settings, setting)
	}
}

// withOptionalPaths adds a second reading of each path that is marked as optional. A newer git drops
// the mark, and an older one takes it for part of the path.
func withOptionalPaths(settings []gitSetting) []gitSetting {
	for _, setting := range settings {
		if value, marked := strings.CutPrefix(setting.value, ":(optional)"); marked {
			settings = append(settings, gitSetting{setting.key, value})
		}
	}
	return settings
}

func cutSection(s string) (section, rest string) {
	quoted := false
	for i := 0; i < len(s); i++ {
		switch {
		case s[i] == '\\':
			i++
		case s[i] == '"':
			quoted = !quoted
		case s[i] == '\n' || s[i] == ']' && !quoted:
			return s[:strings.IndexAny(s, " \t.]\n")], s[i+1:]
		}
	}
	return "", ""
}

func cutValue(s string) (value, rest string) {
	escapes := map[byte]string{'\n': "", 'n': "\n", 't': "\t", 'b': "\b", '"': `"`, '\\': `\`}
	var out []byte
	quoted, kept, i := false, 0, 0 // kept leaves out trailing blanks
	for ; i < len(s) && s[i] != '\n' && (quoted || s[i] != '#' && s[i] != ';'); i++ {
		switch c := s[i]; {
		case !quoted && (c == ' ' || c == '\t' || c == '\r'):
			if len(out) > 0 {
				out = append(out, c)
			}
			continue
		case c == '"':
			quoted = !quoted
		case c == '\\' && i+1 < len(s):
			i++
			out = append(out, escapes[s[i]]...)
		default:
			out = append(out, c)
		}
		kept = len(out)
	}
	_, rest, _ = strings.Cut(s[i:], "\n")
	return string(out[:kept]), rest
}
