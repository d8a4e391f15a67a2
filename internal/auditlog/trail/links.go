package trail

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
)

// comparedTail holds several hashes of the chain, which stand for all before them.
const comparedTail = 4 << 10

func (m *mirror) linkOf(file string) string { return filepath.Join(m.dir, recordsFolder, file) }

// aliasOf names the link of a stream whose name another server has used for other records.
func (m *mirror) aliasOf(trail, file string) string {
	return m.linkOf(strings.Replace(file, ".", "_"+path.Base(trail)+".", 1))
}

// link shows a file among the fleet's records. A folder that began a new trail has its streams in two, and the longer copy counts.
func (m *mirror) link(trail string, p piece) error {
	isPolicy := strings.HasPrefix(p.File, "policies/")
	if p.Size == 0 || p.More || !isPolicy && !isStreamFile(p.File) {
		return nil
	}
	link, target := m.linkOf(p.File), filepath.Join(m.folderOf(trail), p.File)
	other, err := os.Readlink(link)
	switch {
	case err != nil:
		return setLink(link, target)
	case other == target || isPolicy:
		return nil
	}
	m.hasRepeats = true
	shorter := min(sizeOf(other), sizeOf(target))
	ours, err := tailOf(target, shorter)
	theirs, otherErr := tailOf(other, shorter)
	switch {
	case err != nil || otherErr != nil:
		return errors.Join(err, otherErr)
	case !bytes.Equal(ours, theirs):
		return setLink(m.aliasOf(trail, p.File), target)
	case sizeOf(target) > shorter:
		return setLink(link, target)
	}
	return nil
}

func setLink(link, target string) error {
	err := os.Symlink(target, link)
	if !errors.Is(err, fs.ErrExist) {
		return err
	}
	hidden := filepath.Join(filepath.Dir(link), "."+rand.Text())
	if err := os.Symlink(target, hidden); err != nil {
		return err
	}
	return os.Rename(hidden, link)
}

func tailOf(path string, end int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	size := min(end, comparedTail)
	return io.ReadAll(io.NewSectionReader(file, end-size, size))
}

// repeatsIn returns the streams of a trail that other trails hold all of.
func (m *mirror) repeatsIn(trail string) (map[string]bool, error) {
	if !m.hasRepeats {
		return nil, nil
	}
	entries, err := os.ReadDir(m.folderOf(trail))
	repeats, needed := map[string]bool{}, map[string]bool{}
	for _, entry := range entries {
		file := entry.Name()
		shown, _ := os.Readlink(m.linkOf(file))
		alias, _ := os.Readlink(m.aliasOf(trail, file))
		needed[streamOf(file)] = needed[streamOf(file)] || shown == "" || alias != "" || shown == filepath.Join(m.folderOf(trail), file)
	}
	for stream, isNeeded := range needed {
		if !isNeeded {
			repeats[stream] = true
		}
	}
	return repeats, err
}
