//go:build linux

package agent

import (
	"fmt"
	"strings"

	"postern/internal/guest/agentproto"
)

const (
	gitConfig = "/etc/gitconfig"
	// In git a star stands for one label, so a wildcard is written out to this depth.
	wildcardDepth = 6
)

// gitFiles returns the system's git config with a credential helper for each
// login, and with HTTPS in place of SSH for some hosts. A helper prints a file,
// so no login's text ever meets a shell.
func gitFiles(config []byte, logins []agentproto.GitLogin, overHTTPS ...string) ([]agentproto.File, error) {
	if len(logins) == 0 && len(overHTTPS) == 0 {
		return nil, nil
	}
	for _, host := range overHTTPS {
		config = fmt.Appendf(config, "\n[url \"https://%s/\"]\n", host)
		for _, form := range []string{"git@%s:", "ssh://git@%s/", "ssh://git@%s:22/", "git+ssh://git@%s/"} {
			config = fmt.Appendf(config, "\tinsteadOf = "+form+"\n", host)
		}
	}
	var files []agentproto.File
	for _, login := range logins {
		if strings.ContainsAny(login.Origin, "\"\\\r\n\x00") || strings.ContainsAny(login.Username+login.Password, "\r\n\x00") {
			return nil, fmt.Errorf("the git login for %q holds a character that git cannot take", login.Origin)
		}
		// The length of the config so far is a name that no earlier login has.
		answer := fmt.Sprintf("/run/postern/git/%d", len(config))
		files = append(files, agentproto.File{Path: answer, Data: fmt.Appendf(nil, "username=%s\npassword=%s\n", login.Username, login.Password)})
		origin := login.Origin
		for range wildcardDepth {
			config = fmt.Appendf(config, "\n[credential \"%s\"]\n\thelper =\n\thelper = \"!cat %s; :\"\n", origin, answer)
			if !strings.Contains(origin, "://*.") {
				break
			}
			origin = strings.Replace(origin, "://*.", "://*.*.", 1)
		}
	}
	return append(files, agentproto.File{Path: gitConfig, Data: config}), nil
}
