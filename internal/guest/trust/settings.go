package trust

import (
	"bytes"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"

	"postern/internal/guest/agentproto"
)

const (
	// pip merges its files, and reads this one first, so an image's /etc/pip.conf stays whole.
	pipSettings  = "/etc/xdg/pip/pip.conf"
	sudoSettings = "/etc/sudoers.d/postern"
	sudoEnv      = "/run/postern/trust.env"
	// npm parses a cafile again for each connection, which slows an install by a fifth. It fills in a
	// variable only if that is set, so it finds a file of this name only if Node has not been told of the CA.
	npmRoots = "/run/postern/npm${NODE_EXTRA_CA_CERTS}"
)

var (
	npmFolders  = []string{"usr/lib/node_modules/npm", "usr/local/lib/node_modules/npm", "usr/share/nodejs/npm"}
	javaFolders = []string{"usr/lib/jvm/*/lib/security", "usr/lib/jvm/*/jre/lib/security", "opt/java/*/lib/security"}
)

// PlanWithSettings adds to [Plan] the settings of programs that bring their own roots, and may be started without the variables.
func PlanWithSettings(root fs.FS, ca []byte, future bool) (files []agentproto.File, env []string, err error) {
	files, env, err = Plan(root, ca, future)
	if err != nil {
		return nil, nil, err
	}
	bundle := files[0].Path
	keyStore := files[slices.IndexFunc(files, func(file agentproto.File) bool { return file.Path == javaStore })].Data
	files = slices.Concat(files, pipFiles(root, bundle, future), npmFiles(root, files[0].Data), javaFiles(root, keyStore))
	// Without a VM, sudo cannot run. sudo-rs would complain of the setting at each call.
	if future && !exists(root, "usr/bin/sudo-rs") {
		// Unlike env_keep, a file lets no user choose the values that root gets.
		files = append(files,
			agentproto.File{Path: sudoEnv, Data: []byte(strings.Join(env, "\n") + "\n")},
			agentproto.File{Path: sudoSettings, Data: []byte("Defaults env_file=" + sudoEnv + "\n")})
	}
	return files, env, nil
}

func pipFiles(root fs.FS, bundle string, future bool) []agentproto.File {
	name := pipSettings[1:]
	hasPlace := future || isListable(root, path.Dir(name)) || !exists(root, path.Dir(name)) && isListable(root, "etc/xdg")
	if !hasPlace || exists(root, name) {
		return nil
	}
	return []agentproto.File{{Path: pipSettings, Data: []byte("[global]\ncert = " + bundle + "\n")}}
}

// npmFiles add to npm's own file, which every other overrides.
func npmFiles(root fs.FS, roots []byte) (files []agentproto.File) {
	setting := []byte("\ncafile=" + npmRoots + "\n")
	for _, folder := range folders(root, npmFolders) {
		name := path.Join(folder, "npmrc")
		existing, _ := fs.ReadFile(root, name) // There may be none.
		files = append(files, agentproto.File{Path: "/" + name, Data: slices.Concat(bytes.TrimSuffix(existing, setting), setting)})
	}
	if len(files) > 0 {
		files = append(files, agentproto.File{Path: npmRoots, Data: roots})
	}
	return files
}

// javaFiles are named jssecacerts. Java prefers that file to cacerts, which its package manages.
func javaFiles(root fs.FS, keyStore []byte) (files []agentproto.File) {
	// A guest that is restored holds the store of the sandbox that it was.
	earlier, _ := fs.ReadFile(root, javaStore[1:])
	for _, folder := range folders(root, javaFolders) {
		name := path.Join(folder, "jssecacerts")
		existing, err := fs.ReadFile(root, name)
		if errors.Is(err, fs.ErrNotExist) || len(existing) > 0 && bytes.Equal(existing, earlier) {
			files = append(files, agentproto.File{Path: "/" + name, Data: keyStore})
		}
	}
	return files
}

func folders(root fs.FS, patterns []string) (found []string) {
	for _, pattern := range patterns {
		matches, _ := fs.Glob(root, pattern) // The patterns are well-formed.
		found = append(found, matches...)
	}
	return slices.DeleteFunc(found, func(folder string) bool { return !isListable(root, folder) })
}

// isListable is what --vmm none needs of a folder to add a file to it.
func isListable(root fs.FS, folder string) bool {
	_, err := fs.ReadDir(root, folder)
	return err == nil
}

func exists(root fs.FS, name string) bool {
	_, err := fs.Stat(root, name)
	return err == nil
}
