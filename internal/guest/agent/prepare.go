//go:build linux

package agent

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"postern/internal/guest/agentproto"
	"postern/internal/guest/trust"
	"postern/tap"
)

const hostname = "sandbox"

// setNames sends every lookup to the gateway's resolver.
func (a *Agent) setNames() error {
	err := errors.Join(
		unix.Sethostname([]byte(hostname)),
		a.system.Put("/etc/resolv.conf", []byte("nameserver "+tap.GatewayAddr.String()+"\noptions edns0\n")),
		a.system.Put("/etc/hosts", []byte("127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n127.0.1.1 "+hostname+"\n")),
	)
	// Without this file, glibc asks DNS already.
	if services, missing := os.ReadFile("/etc/nsswitch.conf"); missing == nil {
		if plain := withPlainHosts(string(services)); plain != string(services) {
			err = errors.Join(err, a.system.Put("/etc/nsswitch.conf", []byte(plain)))
		}
	}
	return err
}

// withPlainHosts removes name services such as mDNS, which the guest cannot reach.
func withPlainHosts(services string) string {
	var out strings.Builder
	for line := range strings.Lines(services) {
		if strings.HasPrefix(strings.TrimSpace(line), "hosts:") {
			line = "hosts:          files dns\n"
		}
		out.WriteString(line)
	}
	return out.String()
}

func (a *Agent) prepare(request agentproto.Request) error {
	owner, err := a.findAccount(request.User)
	if err != nil {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(request.CA) > 0 {
		files, env, err := trust.PlanWithSettings(os.DirFS("/"), request.CA, !a.system.Shared)
		if err == nil {
			err = a.putAll(owner, files)
		}
		if err != nil {
			return fmt.Errorf("trust the sandbox's CA: %w", err)
		}
		a.env = env
	}
	if err := a.putAll(owner, withKept(owner, withCodename(request.Files))); err != nil {
		return err
	}
	for _, dir := range request.Dirs {
		if _, absent := os.Stat(dir); absent != nil && !a.system.Shared {
			if err := errors.Join(os.MkdirAll(dir, 0o755), os.Chown(owner.owner(dir))); err != nil {
				return err
			}
		}
	}
	existing, _ := os.ReadFile(gitConfig) // there may be none
	files, err := gitFiles(existing, request.GitLogins, request.GitOverHTTPS...)
	if err != nil {
		return err
	}
	return errors.Join(a.putAll(owner, files), os.Chown(owner.owner(a.system.Workspace)))
}

// withCodename fills in the name of the guest's release, which apt's sources need.
func withCodename(files []agentproto.File) []agentproto.File {
	release, _ := os.ReadFile("/etc/os-release") // An image without it has no apt.
	_, codename, _ := bytes.Cut(release, []byte("VERSION_CODENAME="))
	codename, _, _ = bytes.Cut(codename, []byte("\n"))
	for i, file := range files {
		files[i].Data = bytes.ReplaceAll(file.Data, []byte("${VERSION_CODENAME}"), bytes.Trim(codename, `"`))
	}
	return files
}

// withKept puts what a file holds already in the place of a leading ${KEPT}, so that an image's own settings stay.
func withKept(owner account, files []agentproto.File) []agentproto.File {
	for i, file := range files {
		added, keeps := bytes.CutPrefix(file.Data, []byte("${KEPT}"))
		if !keeps {
			continue
		}
		path := file.Path
		if name, atHome := strings.CutPrefix(path, "~/"); atHome {
			path = filepath.Join(owner.home, name)
		}
		existing, _ := os.ReadFile(path) // There may be none.
		files[i].Data = slices.Concat(bytes.TrimSuffix(existing, append([]byte("\n"), added...)), []byte("\n"), added)
	}
	return files
}

func (a *Agent) putAll(owner account, files []agentproto.File) error {
	for _, file := range files {
		var err error
		if name, atHome := strings.CutPrefix(file.Path, "~/"); atHome {
			a.noteChange(filepath.Join(owner.home, name), file.Data)
			err = putAtHome(owner, name, file.Data)
		} else if filepath.IsAbs(file.Path) {
			a.noteChange(file.Path, file.Data)
			err = a.system.Put(filepath.Clean(file.Path), file.Data)
		} else {
			err = errors.New("the path must start with / or ~/")
		}
		if err != nil {
			return fmt.Errorf("write %s: %w", file.Path, err)
		}
	}
	return nil
}

func putAtHome(owner account, name string, data []byte) error {
	home, err := os.OpenRoot(owner.home)
	if err != nil {
		return err
	}
	defer home.Close()
	if err := makeFolders(home, owner, filepath.Dir(name)); err != nil {
		return err
	}
	if err := home.WriteFile(name, data, 0o600); err != nil {
		return err
	}
	return home.Chown(owner.owner(name))
}

// makeFolders is MkdirAll, with each new folder given to owner.
func makeFolders(root *os.Root, owner account, dir string) error {
	if _, err := root.Stat(dir); !errors.Is(err, os.ErrNotExist) || dir == "." {
		return err
	}
	if err := makeFolders(root, owner, filepath.Dir(dir)); err != nil {
		return err
	}
	if err := root.Mkdir(dir, 0o755); err != nil {
		return err
	}
	return root.Chown(owner.owner(dir))
}
