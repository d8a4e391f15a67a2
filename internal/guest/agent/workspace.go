//go:build linux

package agent

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"postern/internal/guest/agentproto"
)

func (a *Agent) copyIn(stream *agentproto.Stream, request agentproto.Request) error {
	owner, err := a.findAccount(request.User)
	if err != nil {
		return err
	}
	dir := a.system.Workspace
	if request.Op == agentproto.CopyHomeIn {
		dir = owner.home
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	source := &upload{stream: stream}
	if err := errors.Join(root.Chown(owner.owner(".")), unpack(root, ".", owner, tar.NewReader(source))); err != nil {
		return err
	}
	// Reading to the end lets the host's writer finish, or report that it failed.
	_, err = io.Copy(io.Discard, source)
	return err
}

// upload reads Data frames up to End.
type upload struct {
	stream *agentproto.Stream
	rest   []byte
	ended  bool
}

func (u *upload) Read(p []byte) (int, error) {
	for len(u.rest) == 0 {
		if u.ended {
			return 0, io.EOF
		}
		kind, data, err := u.stream.Receive()
		if err != nil {
			return 0, io.ErrUnexpectedEOF
		}
		u.rest, u.ended = data, kind == agentproto.End
	}
	n := copy(p, u.rest)
	u.rest = u.rest[n:]
	return n, nil
}

// unpack gives the archive's "." the name top.
func unpack(root *os.Root, top string, owner account, archive *tar.Reader) error {
	var folders []*tar.Header
	buffer := make([]byte, agentproto.MaxData)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return fmt.Errorf("read the workspace: %w", err)
		}
		header.Name = filepath.Join(top, header.Name)
		err = unpackEntry(root, owner, header, func(file io.Writer) error {
			_, err := io.CopyBuffer(struct{ io.Writer }{file}, archive, buffer)
			return err
		})
		if errors.Is(err, syscall.ENOSPC) {
			return fmt.Errorf("the workspace does not fit, at %s: raise --disk, or leave files out with --exclude", header.Name)
		}
		if err != nil {
			return fmt.Errorf("copy in %s: %w", header.Name, err)
		}
		if header.Typeflag == tar.TypeDir {
			folders = append(folders, header)
		}
	}
	// Last, because filling a folder changes its time.
	for _, header := range slices.Backward(folders) {
		if err := restore(root, header); err != nil {
			return err
		}
	}
	return nil
}

func unpackEntry(root *os.Root, owner account, header *tar.Header, fill func(io.Writer) error) error {
	name := header.Name
	if header.Typeflag == tar.TypeDir {
		return makeFolders(root, owner, name)
	}
	if err := makeFolders(root, owner, filepath.Dir(name)); err != nil {
		return err
	}
	if err := root.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	switch header.Typeflag {
	case tar.TypeLink:
		return root.Link(header.Linkname, name)
	case tar.TypeSymlink:
		return errors.Join(root.Symlink(header.Linkname, name), root.Lchown(owner.owner(name)))
	case tar.TypeReg:
		file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		_, uid, gid := owner.owner(name)
		return errors.Join(fill(file), file.Chown(uid, gid), file.Close(), restore(root, header))
	}
	return errors.New("it is not a file, folder or link")
}

func restore(root *os.Root, header *tar.Header) error {
	return errors.Join(root.Chmod(header.Name, header.FileInfo().Mode()), root.Chtimes(header.Name, header.ModTime, header.ModTime))
}

func (a *Agent) copyOut(stream *agentproto.Stream) error {
	// The slash makes a missing workspace, or a file in its place, an error.
	if _, err := os.Stat(a.system.Workspace + "/"); err != nil {
		return fmt.Errorf("copy out the workspace: %w", err)
	}
	return packAll(stream, a.system.Workspace+"/", ".")
}

func (a *Agent) copyHomeOut(stream *agentproto.Stream, request agentproto.Request) error {
	owner, err := a.findAccount(request.User)
	if err != nil {
		return err
	}
	return packAll(stream, owner.home, request.Dirs...)
}

// packAll writes a tar of those of names that exist in dir. The name "." is dir itself, which may be a file.
func packAll(w io.Writer, dir string, names ...string) error {
	out := bufio.NewWriterSize(w, agentproto.MaxData)
	archive := tar.NewWriter(out)
	visit := func(path string, entry fs.DirEntry, err error) error {
		if err == nil {
			name, _ := filepath.Rel(dir, path) // The walk starts in dir.
			err = pack(archive, path, name, entry)
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil // A task that still runs may have deleted it.
		}
		return err
	}
	for _, name := range names {
		top := dir
		if name != "." {
			top = filepath.Join(dir, name)
		}
		if err := filepath.WalkDir(top, visit); err != nil {
			return fmt.Errorf("copy out %s: %w", top, err)
		}
	}
	if err := archive.Close(); err != nil {
		return err
	}
	return out.Flush()
}

// pack leaves out sockets, pipes and devices, and writes each name of a hard link as a file.
func pack(archive *tar.Writer, path, name string, entry fs.DirEntry) error {
	info, err := entry.Info()
	if err != nil {
		return err
	}
	header := &tar.Header{Name: name, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime(), Format: tar.FormatPAX}
	switch info.Mode().Type() {
	case fs.ModeDir:
		header.Typeflag, header.Name = tar.TypeDir, name+"/"
		return archive.WriteHeader(header)
	case fs.ModeSymlink:
		header.Typeflag = tar.TypeSymlink
		header.Linkname, err = os.Readlink(path)
		if err != nil {
			return err
		}
		return archive.WriteHeader(header)
	case 0:
		header.Typeflag, header.Size = tar.TypeReg, info.Size()
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		_, err = io.CopyN(archive, file, header.Size)
		if errors.Is(err, io.EOF) {
			return fmt.Errorf("%s shrank while it was copied", name)
		} else if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}
