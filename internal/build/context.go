//go:build linux

package build

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"

	"postern/internal/sandbox/workspace"
	"postern/internal/text"
)

// A Context is the folder that a Dockerfile copies from.
type Context struct {
	options workspace.Options
	ignored *patternmatcher.PatternMatcher
}

// OpenContext reads the .dockerignore that is named after the Dockerfile, or else the folder's.
func OpenContext(options workspace.Options, dockerfile string) (*Context, error) {
	content, err := os.ReadFile(dockerfile + ".dockerignore")
	if errors.Is(err, fs.ErrNotExist) {
		content, err = os.ReadFile(filepath.Join(options.Dir, ".dockerignore"))
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	patterns, err := ignorefile.ReadAll(bytes.NewReader(text.Clean(content)))
	if err != nil {
		return nil, fmt.Errorf(".dockerignore: %w", err)
	}
	ignored, err := patternmatcher.New(patterns)
	if err != nil {
		return nil, fmt.Errorf(".dockerignore: %w", err)
	}
	return &Context{options, ignored}, nil
}

// fill gives a copy its files. It reads only those, and refuses one that holds a secret.
func (c *Context) fill(ctx context.Context, to Copy) (Copy, error) {
	if !filepath.IsLocal("./" + strings.TrimLeft(to.Source, "/")) {
		return to, fmt.Errorf("%q is outside the build's folder: move it there", to.Source)
	}
	to, err := c.followLinks(to)
	if err != nil {
		return to, err
	}
	snapshot, err := workspace.ScanContext(c.options, func(name string, isDir bool) bool { return c.wants(to.Source, name, isDir) })
	if err != nil {
		return to, err
	}
	to.Open = func() (io.ReadCloser, error) { return snapshot.Open(), nil }
	return withDigest(ctx, to)
}

// followLinks makes a source that leads through a link name what it leads to, as Docker does.
func (c *Context) followLinks(to Copy) (Copy, error) {
	source := cleanName(to.Source)
	top, topErr := realPath(c.options.Dir)
	resolved, err := realPath(filepath.Join(top, source))
	isIgnored, _ := c.ignored.MatchesOrParentMatches(source) // New has checked the patterns.
	if topErr != nil || err != nil || isIgnored || resolved == filepath.Join(top, source) {
		return to, nil //nolint:nilerr // It is a glob, or the scan says what is missing.
	}
	inside, err := filepath.Rel(top, resolved)
	if err != nil || !filepath.IsLocal(inside) {
		return to, fmt.Errorf("%q leads outside the build's folder: move its files there", to.Source)
	}
	to.Source, to.Name = inside, filepath.Base(source)
	return to, nil
}

func realPath(path string) (string, error) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(absolute)
}

func (c *Context) wants(source, name string, isDir bool) bool {
	isIgnored, _ := c.ignored.MatchesOrParentMatches(name) // New has checked the patterns.
	if isIgnored && (!isDir || !c.hasExceptionBelow(name)) {
		return false
	}
	_, selected := locate(source, name)
	return selected || isDir && mayLeadTo(source, name)
}

func (c *Context) hasExceptionBelow(dir string) bool {
	for _, pattern := range c.ignored.Patterns() {
		if pattern.Exclusion() && mayLeadTo(pattern.String(), dir) {
			return true
		}
	}
	return false
}

// mayLeadTo reports whether glob could match something below dir.
func mayLeadTo(glob, dir string) bool {
	parts, depth := strings.Split(cleanName(glob), "/"), strings.Count(dir, "/")+1
	start := strings.Join(parts[:min(depth, len(parts))], "/")
	_, matches := locate(start, dir)
	return matches || strings.Contains(start, "**")
}

// withDigest leaves out times, so that a fresh checkout finds its steps in the cache.
func withDigest(ctx context.Context, c Copy) (Copy, error) {
	digest := sha256.New()
	err := c.each(ctx, func(header *tar.Header, isItself bool, content io.Reader) error {
		fmt.Fprintf(digest, "%q %q %d %o %d %t\n", header.Name, header.Linkname, header.Typeflag, header.Mode, header.Size, isItself)
		_, err := io.Copy(digest, content)
		return err
	})
	c.Digest = fmt.Sprintf("%x", digest.Sum(nil))
	return c, err
}

// inline gives a copy one file, which a Dockerfile holds itself.
func inline(ctx context.Context, to Copy, content string) (Copy, error) {
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	headerErr := archive.WriteHeader(&tar.Header{Name: to.Source, Mode: 0o644, Size: int64(len(content))})
	_, err := io.WriteString(archive, content)
	if err := errors.Join(headerErr, err, archive.Close()); err != nil {
		return to, err
	}
	to.Open = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(packed.Bytes())), nil }
	return withDigest(ctx, to)
}
