package workspace

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
)

// quarantined lists what the host's git may see of a guest's git folder.
var quarantined = regexp.MustCompile(`^(HEAD|packed-refs|refs/.+|objects/[0-9a-f]{2}/[0-9a-f]+|objects/pack/pack-[0-9a-f]+\.(pack|idx))$`)

// quarantine makes a repository in the staging folder, of the guest's refs and new objects
// and Postern's own settings. The host's objects stand behind it.
func (w *worktree) quarantine(stage *staging, sent map[string]*entry) (hostGit, error) {
	dir := stage.newName()
	for _, folder := range []string{"objects/info", "refs"} {
		if err := stage.root.MkdirAll(path.Join(dir, folder), 0o700); err != nil {
			return hostGit{}, err
		}
	}
	for name, content := range map[string]string{
		"config":                  "[core]\nbare = true\nrepositoryFormatVersion = 1\n[extensions]\nobjectFormat = " + w.format + "\n",
		"objects/info/alternates": path.Join(w.common, "objects") + "\n",
		"shallow":                 readSetting(path.Join(w.common, "shallow")),
	} {
		if err := stage.root.WriteFile(path.Join(dir, name), []byte(content), 0o600); err != nil {
			return hostGit{}, err
		}
	}
	for name, e := range sent {
		if e.staged == "" || !quarantined.MatchString(name) {
			continue
		}
		place := path.Join(dir, name)
		if err := errors.Join(stage.root.MkdirAll(path.Dir(place), 0o700), stage.root.Rename(e.staged, place)); err != nil {
			return hostGit{}, cause(err)
		}
	}
	git := hostGit{dir: path.Join(stage.root.Name(), dir), owner: w.git.owner}
	if git.owner == nil {
		return git, nil
	}
	err := fs.WalkDir(stage.root.FS(), dir, func(name string, _ fs.DirEntry, err error) error {
		return errors.Join(err, stage.root.Lchown(name, int(git.owner.Uid), int(git.owner.Gid)))
	})
	return git, errors.Join(cause(err), stage.root.Chmod(stage.dir, 0o711))
}

// importObjects copies what tips need and the host lacks. Git names each object anew by its content
// and checks it, so a guest cannot change what another branch holds.
func (w *worktree) importObjects(source hostGit, tips []string, host refs, limit int64) error {
	revisions := slices.Clone(tips)
	for _, known := range append(slices.Collect(maps.Values(host.objects)), host.head.commit) {
		if known != "" {
			revisions = append(revisions, "^"+known)
		}
	}
	pack := piped(func(out io.Writer) error {
		return source.pipe(strings.NewReader(strings.Join(revisions, "\n")+"\n"), out, "pack-objects", "--quiet", "--revs", "--stdout", "--delta-base-offset")
	})
	defer pack.Close()
	// The pack is checked where a refused one leaves nothing behind.
	checked := path.Join(source.dir, "checked.pack")
	if err := w.git.pipe(pack, io.Discard, "index-pack", "--strict", "--stdin", fmt.Sprint("--max-input-size=", limit), checked); err != nil {
		return err
	}
	file, err := os.Open(checked)
	if err != nil {
		return err
	}
	defer file.Close()
	return w.git.pipe(file, io.Discard, "index-pack", "--stdin")
}
