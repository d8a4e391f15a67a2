package image

import (
	"archive/tar"
	"bytes"
	"io"
	"strings"
	"testing"

	"postern/test/want"
)

// cleaned returns the names that come out of a tree with these entries, each with its link's target.
func cleaned(t *testing.T, headers ...tar.Header) ([]string, error) {
	var in, out bytes.Buffer
	archive := tar.NewWriter(&in)
	for _, header := range headers {
		want.NoError(t, archive.WriteHeader(&header))
	}
	want.NoError(t, archive.Close())
	if err := (Tree{Tar: &in}).clean(&out); err != nil {
		return nil, err
	}
	var names []string
	for entries := tar.NewReader(&out); ; {
		header, err := entries.Next()
		if err == io.EOF {
			return names, nil
		}
		want.NoError(t, err)
		names = append(names, strings.TrimSpace(header.Name+" "+header.Linkname))
	}
}

func TestATreeStaysInsideItsImage(t *testing.T) {
	link := tar.Header{Name: "link", Typeflag: tar.TypeLink, Linkname: "../../etc/a"}
	names, err := cleaned(t, link, tar.Header{Name: "../../etc/a"}, tar.Header{Name: "/b"}, tar.Header{Name: "disk", Typeflag: tar.TypeBlock})
	want.NoError(t, err)
	want.Equal(t, names, []string{"etc/a", "b", "link etc/a"})
	_, err = cleaned(t, link)
	want.Error(t, err, "no file of the image")
}

func TestAllThatATreeMakesTheHostHoldIsCounted(t *testing.T) {
	for name, c := range map[string]struct {
		used         treeSize
		within, past tar.Header
	}{
		"implied folders": {treeSize{entries: maxImageEntries - 3}, tar.Header{Name: "known/a/b/c"}, tar.Header{Name: "known/a/b/c/d"}},
		"attribute names": {
			treeSize{names: maxNameBytes - 3},
			tar.Header{PAXRecords: map[string]string{"ab": "c"}}, tar.Header{PAXRecords: map[string]string{"abc": "d"}},
		},
		"a path":  {treeSize{}, tar.Header{Name: strings.Repeat("a", 4095)}, tar.Header{Name: strings.Repeat("a", 4096)}},
		"content": {treeSize{bytes: 1}, tar.Header{Size: maxImageBytes - 1}, tar.Header{Size: 1<<63 - 1}},
	} {
		t.Run(name, func(t *testing.T) {
			add := func(header tar.Header) error {
				size := c.used
				size.folders = map[string]bool{"known": true}
				return size.add(&header)
			}
			want.NoError(t, add(c.within))
			want.Error(t, add(c.past), "at most")
		})
	}
}
