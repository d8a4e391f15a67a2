package image

import (
	"context"
	"io"
	"net/url"
)

// Portable describes a tree that is built from this host's package sources, and does not name them.
type Portable struct {
	// Mirror is the Debian archive that the tree's own apt reads. With none, it has no sources.
	Mirror *url.URL
}

func (p Portable) guestFiles(host hostApt) map[string]string {
	if p.Mirror != nil {
		return guestFiles(hostApt{sources: []source{{url: p.Mirror, suite: host.codename, parts: []string{"main"}}}})
	}
	files := guestFiles(hostApt{})
	files[hostSourcesFile] = "# This image names no mirror. To use apt, add one: deb URL " + host.codename + " main\n"
	return files
}

// WriteBareTree writes a tar of Debian's essential packages and the given ones, which is the root of a container.
// It holds nothing of this host.
func WriteBareTree(ctx context.Context, w io.Writer, packages []string, progress io.Writer) error {
	mode, err := bootstrapMode()
	if err != nil {
		return err
	}
	job := bootstrap{mode: mode, host: readHostApt(ctx), packages: packages, progress: progress, bare: true}
	files := map[string]string{hostSourcesFile: "", "etc/hostname": "", "etc/resolv.conf": ""}
	return job.run(ctx, func(tree io.Reader) error { return editTree(w, tree, files, "") })
}
