//go:build linux

package build

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"postern/internal/guest/agentproto"
	"postern/internal/machine"
)

// maxSource keeps a glob's matching cheap.
const maxSource = 1024

func cleanName(name string) string { return strings.TrimPrefix(path.Clean("/"+name), "/") }

// locate returns the first of name's parents, or else name, that source matches. The top folder is "".
func locate(source, name string) (matched string, found bool) {
	source = cleanName(source)
	if source == "" {
		return "", true
	}
	for end := 1; end <= len(name); end++ {
		if end < len(name) && name[end] != '/' {
			continue
		}
		// Braces are plain text in a Dockerfile, and costly in a glob.
		glob := strings.NewReplacer("{", `\{`, "}", `\}`).Replace(source)
		if name[:end] == source || doublestar.MatchUnvalidated(glob, name[:end]) {
			return name[:end], true
		}
	}
	return "", false
}

// place returns the name that an entry has below the target, and whether the source named this very file.
func (c Copy) place(name string, isDir bool) (placed string, isItself, found bool) {
	name = cleanName(name)
	matched, found := locate(c.Source, name)
	switch {
	case !found:
		return "", false, false
	case matched == name && !isDir:
		return cmp.Or(c.Name, path.Base(name)), true, true
	}
	return cleanName(strings.TrimPrefix(name, matched)), false, true
}

// each visits the entries that the source selects. Nothing is unpacked on the host.
func (c Copy) each(ctx context.Context, visit func(header *tar.Header, isItself bool, content io.Reader) error) error {
	if len(c.Source) > maxSource || strings.Count(c.Source, "**") > 2 {
		return fmt.Errorf("a source has at most %d bytes, and ** at most twice", maxSource)
	}
	source, err := c.Open()
	if err != nil {
		return err
	}
	defer source.Close()
	archive := tar.NewReader(interruptible{ctx, source})
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("read the files: %w", err)
		}
		const maxPath = 4095
		if len(header.Name) > maxPath || len(header.Linkname) > maxPath {
			return fmt.Errorf("a path has at most %d bytes", maxPath)
		}
		name, isItself, found := c.place(header.Name, header.Typeflag == tar.TypeDir)
		if !found {
			continue
		}
		placed := &tar.Header{Typeflag: header.Typeflag, Name: name, Linkname: header.Linkname, Size: header.Size, Mode: header.Mode, ModTime: header.ModTime}
		if header.Typeflag == tar.TypeLink {
			placed.Linkname, _, _ = c.place(header.Linkname, false)
		}
		if c.Mode != nil {
			placed.Mode = *c.Mode
		}
		if err := visit(placed, isItself, archive); err != nil {
			return err
		}
	}
}

type interruptible struct {
	ctx context.Context
	io.Reader
}

func (r interruptible) Read(p []byte) (int, error) {
	if err := context.Cause(r.ctx); err != nil {
		return 0, err
	}
	return r.Reader.Read(p)
}

var errSeveral = errors.New("there is more than one entry")

// singleFile returns the name of the one file that the source selects, or "" if it selects a folder or several.
func (c Copy) singleFile(ctx context.Context) (name string, err error) {
	err = c.each(ctx, func(header *tar.Header, isItself bool, _ io.Reader) error {
		if !isItself || name != "" {
			return errSeveral
		}
		name = header.Name
		return nil
	})
	switch {
	case errors.Is(err, errSeveral):
		return "", nil
	case err == nil && name == "":
		return "", fmt.Errorf("no file matches %.200q: check the path, and .dockerignore", c.Source)
	}
	return name, err
}

// pack gives a single file the name ".". It leaves out the top folder, so that the target keeps its own mode.
func (c Copy) pack(ctx context.Context, w io.Writer, isFile bool) error {
	archive := tar.NewWriter(w)
	err := c.each(ctx, func(header *tar.Header, _ bool, content io.Reader) error {
		if header.Name == "" {
			return nil
		} else if isFile {
			header.Name = "."
		}
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		_, err := io.Copy(archive, content)
		return err
	})
	if err != nil {
		return err
	}
	return archive.Close()
}

func (c Copy) install(ctx context.Context, m *machine.Machine, dir string) error {
	to := agentproto.Copy{Path: c.Target, Owner: c.Owner}
	dir = cmp.Or(dir, "/")
	if c.Digest == "" {
		return m.Install(ctx, dir, to, strings.NewReader(""))
	}
	name, err := c.singleFile(ctx)
	if err != nil {
		return err
	}
	to.Name, to.IsFile = name, name != ""
	reader, writer := io.Pipe()
	defer reader.Close()
	go func() { writer.CloseWithError(c.pack(ctx, writer, to.IsFile)) }()
	return m.Install(ctx, dir, to, reader)
}
