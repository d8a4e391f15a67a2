package livepolicy

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"postern/internal/dirs"
	"postern/policy"
)

// newest is the latest bundle that was taken from one source. It is stored, so that a restart lets no older one in.
type newest struct {
	Source   string `json:"source"`
	Revision string `json:"revision"`
	Digest   string `json:"digest"`
}

// admitBundles refuses p if one of its bundles is older than one that this user has taken before. Otherwise it notes them.
func (s *Source) admitBundles(p *policy.Policy) error {
	state, err := dirs.State()
	if err != nil {
		return err
	}
	dir := filepath.Join(state, "bundles")
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	// Other processes may follow the same source.
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	if err := unix.Flock(int(folder.Fd()), unix.LOCK_EX); err != nil {
		return fmt.Errorf("lock %s: %w", dir, err)
	}
	taken := map[string]newest{}
	for _, bundle := range p.SignedBundles() {
		offered := newest{Source: s.sourceOf(bundle), Revision: bundle.Revision, Digest: bundle.Digest}
		// A new key starts anew, which is the way back from a stolen one.
		key := strings.Join(strings.Fields(string(s.config.Sources.BundleKey)), "")
		file := filepath.Join(dir, fmt.Sprintf("%x.json", sha256.Sum256([]byte(key+" "+offered.Source))))
		isNew, err := offered.follows(file)
		if err != nil {
			return fmt.Errorf("%s: %w", offered.Source, err)
		}
		if isNew {
			taken[file] = offered
		}
	}
	for file, bundle := range taken {
		if err := bundle.store(file); err != nil {
			return err
		}
	}
	return folder.Sync()
}

// sourceOf leaves out a URL's password and query, which may be secret and may change.
func (s *Source) sourceOf(bundle policy.SignedBundle) string {
	if bundle.Path != "" {
		path, err := filepath.Abs(bundle.Path)
		if err != nil {
			return bundle.Path
		}
		return path
	}
	address, err := url.Parse(s.config.BundleURL)
	if err != nil {
		return "the bundle"
	}
	return address.Scheme + "://" + address.Host + address.Path
}

// follows fails unless n is the bundle that file describes, or a newer one.
func (n newest) follows(file string) (isNew bool, err error) {
	offered, err := parseRevision(n.Revision)
	if err != nil {
		return false, err
	}
	content, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return true, nil
	}
	var last newest
	var known revision
	if err == nil {
		err = json.Unmarshal(content, &last)
	}
	if err == nil {
		known, err = parseRevision(last.Revision)
	}
	switch {
	case err != nil:
		return false, fmt.Errorf("cannot read the last revision in %s: remove that file to start anew", file)
	case offered.isTime != known.isTime:
		return false, fmt.Errorf("its revision %s cannot be ordered after %s: keep to one form, or remove %s to start anew", n.Revision, last.Revision, file)
	case offered.compare(known) < 0:
		return false, fmt.Errorf("its revision %s is older than %s: to go back, sign the old rules under a new revision, or remove %s", n.Revision, last.Revision, file)
	case offered.compare(known) == 0 && n.Digest != last.Digest:
		return false, fmt.Errorf("another bundle had the revision %s already: give this one a higher revision", last.Revision)
	}
	return n.Digest != last.Digest, nil
}

// store needs the folder's lock.
func (n newest) store(path string) error {
	file, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(json.NewEncoder(file).Encode(n), file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}
