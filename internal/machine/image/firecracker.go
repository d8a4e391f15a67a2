package image

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"time"

	"postern/internal/dirs"
)

// Release is an archive of Firecracker and its jailer for x86-64.
type Release struct {
	Version string
	URL     string
	SHA256  string
}

// Firecracker returns the official release that Postern is tested with.
func Firecracker() Release {
	const version = "v1.16.1"
	return Release{
		Version: version,
		URL:     "https://github.com/firecracker-microvm/firecracker/releases/download/" + version + "/firecracker-" + version + "-x86_64.tgz",
		SHA256:  "382a02a869e4d6d5cb14c40577f9545e8458021ea8b0b2d3fc10ec14d9c242e6",
	}
}

// maxArchive bounds the download. The release has under 10 MB.
const maxArchive = 128 << 20

// Install downloads the release and puts both programs where Program finds
// them. Nothing is unpacked before the digest has been checked.
func (r Release) Install(ctx context.Context, progress io.Writer) error {
	cache, err := dirs.Cache()
	if err != nil {
		return err
	}
	printProgress(progress, "downloading %s", r.URL)
	archive, err := r.download(ctx)
	if err != nil {
		return fmt.Errorf("cannot download Firecracker %s (%w): try again, or put firecracker and jailer on PATH", r.Version, err)
	}
	programs, err := r.unpack(archive)
	if err != nil {
		return fmt.Errorf("unpack Firecracker %s: %w", r.Version, err)
	}
	s := store(cache)
	unlock, err := s.lock(ctx, func() { printProgress(progress, "waiting for another `postern setup` to finish") })
	if err != nil {
		return err
	}
	defer unlock()
	for name, content := range programs {
		partial := filepath.Join(s.builds(), name)
		if err := writeFile(partial, bytes.NewReader(content), 0o755); err != nil {
			return err
		}
		if err := os.Rename(partial, filepath.Join(s.programs(), name)); err != nil {
			return err
		}
	}
	return nil
}

func (r Release) download(ctx context.Context) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, r.URL, nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the server answered %d", response.StatusCode)
	}
	archive, err := io.ReadAll(io.LimitReader(response.Body, maxArchive))
	if err != nil {
		return nil, err
	}
	if got := fmt.Sprintf("%x", sha256.Sum256(archive)); got != r.SHA256 {
		return nil, fmt.Errorf("its SHA-256 is %s, not %s", got, r.SHA256)
	}
	return archive, nil
}

func (r Release) unpack(archive []byte) (map[string][]byte, error) {
	plain, err := gzip.NewReader(bytes.NewReader(archive))
	if err != nil {
		return nil, err
	}
	suffix := "-" + r.Version + "-x86_64"
	wanted := map[string]string{"firecracker" + suffix: "firecracker", "jailer" + suffix: "jailer"}
	programs := map[string][]byte{}
	for in := tar.NewReader(plain); len(programs) < len(wanted); {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			return nil, errors.New("the archive lacks firecracker or jailer")
		} else if err != nil {
			return nil, err
		}
		if name, ok := wanted[path.Base(header.Name)]; ok {
			programs[name], err = io.ReadAll(in)
			if err != nil {
				return nil, err
			}
		}
	}
	return programs, nil
}
