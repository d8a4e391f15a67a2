//go:build linux

package agent

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"postern/internal/guest/envd"
)

// e2bUser is the account that programs written for E2B take for granted.
const e2bUser = "user"

// account is a user of the guest.
type account struct {
	name, home string
	uid, gid   int
	groups     []uint32
	// borrowed says that user 0 plays this user, in a user namespace of its own.
	borrowed bool
}

// lookUpAccount reads USER[:GROUP], each a name or a number.
func lookUpAccount(spec string) (account, error) {
	name, group, _ := strings.Cut(spec, ":")
	found, err := lookUpUser(cmp.Or(name, "0"))
	if err == nil && group != "" {
		found.gid, err = lookUpGroup(group)
	}
	return found, err
}

// findAccount also makes sure that the user has a home.
func (a *Agent) findAccount(spec string) (account, error) {
	found, err := lookUpAccount(spec)
	if errors.Is(err, envd.ErrNoUser) && spec == e2bUser && a.system.Shared {
		// The accounts are the host's, so this one gets only an id and a home.
		found, err = account{name: e2bUser, uid: firstAddedID, gid: firstAddedID}, nil
	}
	if err != nil {
		return account{}, err
	}
	found.borrowed = a.system.OneUser
	if a.system.Shared || !found.ownsHome() {
		found.home = filepath.Join(a.system.Homes, found.name)
	}
	if err := os.MkdirAll(filepath.Dir(found.home), 0o755); err != nil {
		return account{}, err
	}
	err = os.Mkdir(found.home, 0o700)
	if err == nil {
		err = os.Chown(found.owner(found.home))
	}
	if errors.Is(err, fs.ErrExist) {
		err = nil
	}
	return found, err
}

func lookUpUser(name string) (account, error) {
	lookUp := user.Lookup
	number, isNumber := parseID(name)
	if isNumber {
		lookUp = user.LookupId
	}
	entry, err := lookUp(name)
	switch {
	case err != nil && isNumber:
		return account{name: name, uid: number, gid: number}, nil
	case err != nil:
		return account{}, fmt.Errorf("%w %q: name one from the guest's /etc/passwd, or give a number", envd.ErrNoUser, name)
	}
	found := account{name: entry.Username, home: entry.HomeDir}
	uid, uidOK := parseID(entry.Uid)
	gid, gidOK := parseID(entry.Gid)
	if !uidOK || !gidOK {
		return account{}, fmt.Errorf("the user %q has a bad entry in the guest's /etc/passwd", name)
	}
	found.uid, found.gid = uid, gid
	groups, _ := entry.GroupIds() // an image may have no /etc/group
	for _, group := range groups {
		if id, ok := parseID(group); ok {
			found.groups = append(found.groups, uint32(id))
		}
	}
	return found, nil
}

func lookUpGroup(name string) (int, error) {
	id := name
	if entry, err := user.LookupGroup(name); err == nil {
		id = entry.Gid
	}
	if number, ok := parseID(id); ok {
		return number, nil
	}
	return 0, fmt.Errorf("there is no group %q: name one from the guest's /etc/group, or give a number", name)
}

func parseID(s string) (int, bool) {
	id, err := strconv.ParseUint(s, 10, 31)
	return int(id), err == nil
}

// ownsHome is false for system accounts, whose homes are like /nonexistent and /usr/sbin.
func (u account) ownsHome() bool {
	var stat syscall.Stat_t
	return syscall.Stat(u.home, &stat) == nil && int(stat.Uid) == u.uid
}

// owner returns the arguments for a call that gives path to the user.
func (u account) owner(path string) (string, int, int) {
	if u.borrowed {
		return path, 0, 0
	}
	return path, u.uid, u.gid
}

func (u account) processAttributes() *syscall.SysProcAttr {
	attr := &syscall.SysProcAttr{Setsid: true}
	switch {
	case !u.borrowed:
		attr.Credential = &syscall.Credential{Uid: uint32(u.uid), Gid: uint32(u.gid), Groups: u.groups}
	case u.uid != 0 || u.gid != 0:
		attr.Cloneflags = syscall.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: u.uid, Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: u.gid, Size: 1}}
	}
	return attr
}
