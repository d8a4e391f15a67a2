package audit

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"postern/audit/internal/disk"
	"postern/audit/internal/line"
)

// maxStored limits a policy archive or a captured body.
const maxStored = 256 << 20

const digestPrefix = "sha256:"

var errMismatch = errors.New("its content does not match its digest")

// policies returns the digests of the archives that r names. One may be empty.
func (r *Record) policies() []string {
	digests := append(slices.Clip(r.Guardrails), r.Policy)
	if r.Shadow != nil {
		digests = append(digests, r.Shadow.Policy)
	}
	return digests
}

// StorePolicy keeps a policy archive under its digest, which is "sha256:" and the
// archive's SHA-256 in hex. Call it before writing a record that names the digest.
func (s *Stream) StorePolicy(digest string, archive []byte) error {
	hash := line.Hash(archive)
	if digest != digestPrefix+hash {
		return fmt.Errorf("cannot store policy %q: %w", digest, errMismatch)
	}
	if _, err := s.store(filepath.Join(policiesName, hash), archive); err != nil {
		return fmt.Errorf("cannot store the policy in the audit folder: %w", err)
	}
	return nil
}

// StoreBody keeps a captured body under its digest, and returns the reference for
// a result record. The caller has scrubbed and capped it, and says whether the cap
// cut it short.
func (s *Stream) StoreBody(content []byte, truncated bool) (*Body, error) {
	body := &Body{SHA256: line.Hash(content), Size: int64(len(content)), Truncated: truncated}
	added, err := s.store(filepath.Join(bodiesName, s.options.Sandbox, body.SHA256), content)
	if err != nil {
		return nil, fmt.Errorf("cannot store a body in the audit folder: %w", err)
	}
	if added {
		s.size.Add(body.Size)
	}
	return body, nil
}

func (s *Stream) store(name string, content []byte) (added bool, err error) {
	if len(content) > maxStored {
		return false, fmt.Errorf("it is larger than %d MiB", maxStored>>20)
	}
	path := filepath.Join(s.options.Dir, name)
	// A fresh time keeps Prune from taking a file that no record names yet.
	if os.Chtimes(path, time.Time{}, time.Now()) == nil {
		if stored, err := disk.ReadFile(path, maxStored); err == nil && bytes.Equal(stored, content) {
			return false, nil
		}
	}
	if err := disk.Publish(path, content, os.Rename); err != nil {
		return false, err
	}
	for ; s.options.Sync && name != "."; name = filepath.Dir(name) {
		if err := disk.Sync(filepath.Join(s.options.Dir, filepath.Dir(name))); err != nil {
			return true, err
		}
	}
	return true, nil
}

// ReadPolicy returns the archive that StorePolicy kept, after checking it against
// its digest. In place of the folder, dir can name a stream file in it.
func ReadPolicy(dir, digest string) ([]byte, error) {
	hash, ok := strings.CutPrefix(digest, digestPrefix)
	if !ok {
		return nil, fmt.Errorf("%q is not a policy digest", digest)
	}
	return readStored(filepath.Join(folderOf(dir), policiesName), hash)
}

// ReadBody returns a sandbox's captured body, after checking it against its SHA-256.
func ReadBody(dir, sandbox, sha256 string) ([]byte, error) {
	if err := checkSandbox(sandbox); err != nil {
		return nil, err
	}
	return readStored(filepath.Join(folderOf(dir), bodiesName, sandbox), sha256)
}

func readStored(dir, hash string) ([]byte, error) {
	if !line.IsHash(hash) {
		return nil, fmt.Errorf("%q is not a SHA-256 digest", hash)
	}
	path := filepath.Join(dir, hash)
	content, err := disk.ReadFile(path, maxStored)
	if err != nil {
		return nil, err
	}
	if line.Hash(content) != hash {
		return nil, fmt.Errorf("%s: %w", path, errMismatch)
	}
	return content, nil
}
