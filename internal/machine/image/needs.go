package image

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"runtime"
	"strconv"
	"strings"
)

// MissingNeed is something that this host needs before it can build an image.
type MissingNeed struct {
	What string
	Fix  string // a command
}

func (l MissingNeed) Error() string { return l.What + ": run `" + l.Fix + "`" }

// CanBuild returns nil if Build can work here, and else why not: a MissingNeed, if a
// command mends it.
func CanBuild() error {
	_, err := bootstrapMode()
	return err
}

func bootstrapMode() (string, error) {
	if runtime.GOOS != "linux" || runtime.GOARCH != "amd64" {
		return "", errors.New("images can be built only on Linux on x86-64")
	}
	if _, err := exec.LookPath("mmdebstrap"); err != nil {
		return "", MissingNeed{"mmdebstrap is not installed", "sudo apt-get install mmdebstrap debian-archive-keyring"}
	}
	if os.Geteuid() == 0 {
		// In its own namespaces, a build that is killed leaves no mount behind.
		if exec.Command("unshare", "--mount", "--pid", "--uts", "--ipc", "--fork", "true").Run() == nil {
			return "unshare", nil
		}
		return "root", nil
	}
	account, err := user.Current()
	if err != nil {
		return "", fmt.Errorf("an ordinary user needs an account to build an image: %w", err)
	}
	if _, err := exec.LookPath("newuidmap"); err != nil {
		return "", MissingNeed{"an ordinary user needs newuidmap to build an image", "sudo apt-get install uidmap"}
	}
	uids, _ := os.ReadFile("/etc/subuid")
	gids, _ := os.ReadFile("/etc/subgid")
	if err := checkSubordinateIDs(account, string(uids), string(gids)); err != nil {
		return "", err
	}
	return "unshare", nil
}

// checkSubordinateIDs wants a range in both files, and else proposes a free one.
func checkSubordinateIDs(account *user.User, subuid, subgid string) error {
	const needed = 65536
	free, found := 100000, 0
	for _, file := range []string{subuid, subgid} {
		has := false
		for line := range strings.FieldsSeq(file) {
			fields := strings.Split(line, ":")
			if len(fields) != 3 {
				continue
			}
			first, _ := strconv.Atoi(fields[1])
			count, _ := strconv.Atoi(fields[2])
			free = max(free, first+count)
			has = has || (fields[0] == account.Username || fields[0] == account.Uid) && count >= needed
		}
		if has {
			found++
		}
	}
	if found == 2 {
		return nil
	}
	return MissingNeed{
		What: account.Username + " needs a range of subordinate user and group ids to build an image",
		Fix:  fmt.Sprintf("sudo usermod --add-subuids %d-%d --add-subgids %[1]d-%[2]d %s", free, free+needed-1, account.Username),
	}
}
