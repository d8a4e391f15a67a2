package image

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const guestHostname = "postern"

var errNoKernel = errors.New("mmdebstrap delivered no kernel package")

// leftOut matches what belongs to the build or to this host, and the marker
// with which Debian makes pip refuse to install.
var leftOut = []string{
	hostSettingsFile, hostAuthFile, kernelDownload,
	"etc/ssh/ssh_host_*", "usr/lib/python3*/EXTERNALLY-MANAGED",
}

func isLeftOut(name string) bool {
	return slices.ContainsFunc(leftOut, func(glob string) bool {
		matches, _ := path.Match(glob, name)
		return matches
	})
}

// guestFiles returns the files that are added to the tree, or replace its own.
func guestFiles(host hostApt) map[string]string {
	files := map[string]string{
		"etc/hostname":    guestHostname + "\n",
		"etc/hosts":       "127.0.0.1 localhost " + guestHostname + "\n::1 localhost\n",
		"etc/resolv.conf": "",
		"etc/pip.conf":    "[global]\nbreak-system-packages = true\nroot-user-action = ignore\ndisable-pip-version-check = true\n",
		"etc/apt/apt.conf.d/50postern": "APT::Install-Recommends \"false\";\nAcquire::Languages \"none\";\n" +
			strings.Join(dateSetting.FindAllString(host.settings, -1), ""),
	}
	for i, s := range host.sources {
		s = s.public()
		if key, err := os.ReadFile(s.signedBy); err == nil && s.hasOwnKey() {
			name := fmt.Sprintf("etc/apt/keyrings/mirror%d%s", i, filepath.Ext(s.signedBy))
			files[name], s.signedBy = string(key), "/"+name
		}
		files[hostSourcesFile] += s.line()
	}
	return files
}

// editTree copies a tar stream with files put in, leftOut left out, and the
// kernel package moved to the path deb. With no such path, the tree needs no kernel.
func editTree(w io.Writer, tree io.Reader, files map[string]string, deb string) error {
	in, out := tar.NewReader(tree), tar.NewWriter(w)
	hasKernel := false
	for {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		name := path.Clean(header.Name)
		_, replaced := files[name]
		switch {
		case path.Dir(name) == kernelDownload:
			hasKernel = true
			err = writeFile(deb, in, 0o644)
		case replaced || isLeftOut(name):
		default:
			err = out.WriteHeader(header)
			if err == nil {
				_, err = io.Copy(out, in)
			}
		}
		if err != nil {
			return err
		}
	}
	if !hasKernel && deb != "" {
		return errNoKernel
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		header := &tar.Header{Name: name, Mode: 0o644, Size: int64(len(files[name])), ModTime: time.Now()}
		if err := out.WriteHeader(header); err != nil {
			return err
		}
		if _, err := io.WriteString(out, files[name]); err != nil {
			return err
		}
	}
	return out.Close()
}

func writeFile(name string, content io.Reader, mode os.FileMode) error {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, mode)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := io.Copy(file, content); err != nil {
		return err
	}
	return errors.Join(file.Chmod(mode), file.Sync())
}
