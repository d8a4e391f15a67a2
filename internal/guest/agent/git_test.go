//go:build linux

package agent

import (
	"os/exec"
	"strings"
	"testing"

	"postern/internal/guest/agentproto"
	"postern/test/fixture"
	"postern/test/want"
)

func TestGitOffersALoginOnlyToItsOrigin(t *testing.T) {
	files := fixture.Must(gitFiles(nil, []agentproto.GitLogin{{Origin: "https://*.git.test", Username: "u", Password: "$(p)"}}))
	login, config := files[0], fixture.File(t, "config", string(files[1].Data))
	want.Equal(t, string(login.Data), "username=u\npassword=$(p)\n")
	for url, offered := range map[string]bool{"https://a.git.test": true, "https://a.b.git.test/x": true, "http://a.git.test": false, "https://a.git.test.other.test": false} {
		helper, _ := exec.Command("git", "config", "--file", config, "--get-urlmatch", "credential.helper", url).Output() // It fails if none matches.
		want.Equal(t, strings.Contains(string(helper), login.Path), offered)
	}
}

func TestALoginCannotAddASetting(t *testing.T) {
	for _, login := range []agentproto.GitLogin{{Origin: `https://a"]`}, {Origin: "https://a\n"}, {Username: "u\nhost=b"}, {Password: "p\r"}} {
		_, err := gitFiles(nil, []agentproto.GitLogin{login})
		want.Error(t, err, "a character that git cannot take")
	}
}
