//go:build linux

package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

// firstAddedID is past those that useradd counts, so an image's next account still gets 1000.
const firstAddedID = 60600

const sudoersPrefix = "/etc/sudoers.d/postern-"

var accountName = regexp.MustCompile(`^[a-zA-Z_][\w.-]{0,31}$`)

// addUser needs no program of the image. It changes no account that exists, but may give it sudo.
func (a *Agent) addUser(name string, sudo bool) error {
	if a.system.Shared {
		return nil
	}
	if _, err := user.Lookup(name); err == nil && !sudo {
		return nil
	}
	if !accountName.MatchString(name) {
		return fmt.Errorf("%.40q cannot name a user: use up to 32 letters, digits, dots, - and _", name)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if _, err := user.Lookup(name); err != nil {
		if err := addAccount(name, filepath.Join(a.system.Homes, name)); err != nil {
			return fmt.Errorf("add the user %s: %w", name, err)
		}
	}
	if !sudo {
		return nil
	}
	return a.system.Put(sudoersPrefix+name, []byte(name+" ALL=(ALL:ALL) NOPASSWD: ALL\n"))
}

func hasSudo(name string) bool {
	_, err := os.Stat(sudoersPrefix + name)
	return err == nil
}

func addAccount(name, home string) error {
	uid := firstAddedID
	for isTaken(strconv.Itoa(uid)) {
		uid++
	}
	gid, err := lookUpGroup(name)
	if err != nil {
		gid = uid
		if err := appendLine("/etc/group", fmt.Sprintf("%s:x:%d:", name, gid)); err != nil {
			return err
		}
	}
	shell := "/bin/bash"
	if _, err := os.Stat(shell); err != nil {
		shell = "/bin/sh"
	}
	if _, err := os.Stat("/etc/shadow"); err == nil {
		if err := appendLine("/etc/shadow", name+":*:::::::"); err != nil {
			return err
		}
	}
	if err := appendLine("/etc/passwd", fmt.Sprintf("%s:x:%d:%d::%s:%s", name, uid, gid, home, shell)); err != nil {
		return err
	}
	return makeHome(home, uid, gid)
}

func isTaken(id string) bool {
	_, noUser := user.LookupId(id)
	_, noGroup := user.LookupGroupId(id)
	return noUser == nil || noGroup == nil
}

func appendLine(path, line string) error {
	existing, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	lines := strings.TrimRight(string(existing), "\n") + "\n" + line + "\n"
	return os.WriteFile(path, []byte(strings.TrimLeft(lines, "\n")), 0o644)
}

func makeHome(home string, uid, gid int) error {
	if err := os.MkdirAll(home, 0o755); err != nil {
		return err
	}
	_ = os.CopyFS(home, os.DirFS("/etc/skel")) // There may be none, or the home may have its own files.
	return filepath.WalkDir(home, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return os.Lchown(path, uid, gid)
	})
}
