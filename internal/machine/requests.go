//go:build linux

package machine

import (
	"context"
	"errors"
	"fmt"
	"io"

	"postern/internal/guest/agentproto"
	"postern/internal/text"
)

type (
	// File is a file to put in the guest.
	File = agentproto.File
	// GitLogin is what git in the guest offers when a server asks for a password.
	GitLogin = agentproto.GitLogin
)

// Setup is what a guest needs before its first command.
type Setup struct {
	// CA is the certificate, in PEM, that the guest's programs are to trust.
	CA        []byte
	Files     []File
	GitLogins []GitLogin
	// GitOverHTTPS has the hosts whose SSH-style remotes git is to reach by HTTPS.
	GitOverHTTPS []string
	// User owns the files under "~/". The default is root.
	User string
	// Dirs are made for User, unless they exist or the machine is None.
	Dirs []string
}

const maxMessage = 1 << 10

// Prepare installs trust, files and logins. It never changes a file of the host.
func (m *Machine) Prepare(ctx context.Context, setup Setup) error {
	return m.call(ctx, agentproto.Request{
		Op: agentproto.Prepare, CA: setup.CA, Files: setup.Files, User: setup.User, Dirs: setup.Dirs,
		GitLogins: setup.GitLogins, GitOverHTTPS: setup.GitOverHTTPS,
	}, nil)
}

// AddUser makes an account with a home, unless the guest has one of that name. None has only the host's.
func (m *Machine) AddUser(ctx context.Context, name string, sudo bool) error {
	return m.call(ctx, agentproto.Request{Op: agentproto.AddUser, User: name, Sudo: sudo}, nil)
}

// WorkspaceDir is the guest's folder that CopyIn fills and CopyOut reads.
func (m *Machine) WorkspaceDir() string { return m.workspace }

// CopyIn unpacks a tar of folders, files and links into WorkspaceDir, for user to own.
func (m *Machine) CopyIn(ctx context.Context, user string, tar io.Reader) error {
	return m.upload(ctx, agentproto.Request{Op: agentproto.CopyIn, User: user}, tar)
}

// CopyHomeIn is CopyIn for the home folder of user.
func (m *Machine) CopyHomeIn(ctx context.Context, user string, tar io.Reader) error {
	return m.upload(ctx, agentproto.Request{Op: agentproto.CopyHomeIn, User: user}, tar)
}

// A Place is a path of the guest, as User reaches it from the folder Dir.
type Place struct{ User, Dir, Path string }

// CopyPathIn unpacks one file or folder. See [agentproto.Copy].
func (m *Machine) CopyPathIn(ctx context.Context, to Place, name string, isFile bool, tar io.Reader) error {
	return m.upload(ctx, agentproto.Request{Op: agentproto.CopyPathIn, User: to.User, Dir: to.Dir, Copy: agentproto.Copy{Path: to.Path, Name: name, IsFile: isFile}}, tar)
}

// Install is CopyPathIn with root's rights.
func (m *Machine) Install(ctx context.Context, dir string, to agentproto.Copy, tar io.Reader) error {
	return m.upload(ctx, agentproto.Request{Op: agentproto.CopyPathIn, Dir: dir, Copy: to}, tar)
}

func (m *Machine) upload(ctx context.Context, request agentproto.Request, tar io.Reader) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	return m.exchange(ctx, request, func(stream *agentproto.Stream) error {
		go func() {
			if err := sendAll(stream, tar, nil); err != nil {
				fail(err)
			}
		}()
		return receiveAll(stream, nil)
	})
}

// CopyOut returns a tar of WorkspaceDir. The guest wrote it, so it may hold
// anything and be of any length. A failure is an error from Read.
func (m *Machine) CopyOut(ctx context.Context) (io.ReadCloser, error) {
	return m.download(ctx, agentproto.Request{Op: agentproto.CopyOut})
}

// CopyHomeOut is CopyOut for some paths below the home folder of user.
func (m *Machine) CopyHomeOut(ctx context.Context, user string, paths []string) (io.ReadCloser, error) {
	return m.download(ctx, agentproto.Request{Op: agentproto.CopyHomeOut, User: user, Dirs: paths})
}

// CopyPathOut is CopyOut for one file or folder, which has the name "." in the tar.
func (m *Machine) CopyPathOut(ctx context.Context, from Place) (io.ReadCloser, error) {
	return m.download(ctx, agentproto.Request{Op: agentproto.CopyPathOut, User: from.User, Dir: from.Dir, Copy: agentproto.Copy{Path: from.Path}})
}

// Export is CopyOut for the whole disk. No process of the guest runs after it.
func (m *Machine) Export(ctx context.Context) (io.ReadCloser, error) {
	return m.download(ctx, agentproto.Request{Op: agentproto.Export})
}

func (m *Machine) download(ctx context.Context, request agentproto.Request) (io.ReadCloser, error) {
	if err := m.Err(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	reader, writer := io.Pipe()
	go func() {
		defer cancel()
		writer.CloseWithError(m.call(ctx, request, writer))
	}()
	return download{reader, cancel}, nil
}

type download struct {
	*io.PipeReader
	cancel func()
}

func (d download) Close() error {
	d.cancel()
	return d.PipeReader.Close()
}

func (m *Machine) call(ctx context.Context, request agentproto.Request, output io.Writer) error {
	return m.exchange(ctx, request, func(stream *agentproto.Stream) error { return receiveAll(stream, output) })
}

// sendAll sends source as Data, then End, and returns only source's own error:
// the receiving side reports a broken stream. It asks proceed, if there is
// one, before each read.
func sendAll(stream *agentproto.Stream, source io.Reader, proceed func() bool) error {
	buffer := make([]byte, agentproto.MaxData)
	for proceed == nil || proceed() {
		n, err := io.ReadAtLeast(source, buffer, 1)
		if errors.Is(err, io.EOF) {
			_ = stream.Send(agentproto.End, nil)
			break
		}
		if err != nil {
			return err
		}
		sent := stream.Send(agentproto.Data, buffer[:n]) == nil
		if !sent {
			break
		}
	}
	return nil
}

// receiveAll copies Data to output, which is nil if none is expected, until the agent's verdict.
func receiveAll(stream *agentproto.Stream, output io.Writer) error {
	for {
		kind, data, err := stream.Receive()
		switch {
		case err != nil:
			return streamError(err)
		case kind == agentproto.Done:
			return nil
		case kind != agentproto.Data || output == nil:
			return refusal(kind, data)
		}
		if _, err := output.Write(data); err != nil {
			return err
		}
	}
}

// refusal is the error for a frame that ends a request badly.
func refusal(kind agentproto.Kind, data []byte) error {
	if kind != agentproto.Failed {
		return fmt.Errorf("%w: it sent an unexpected frame of kind %d", errAgent, kind)
	}
	return errors.New("in the guest: " + text.Line(string(data[:min(len(data), maxMessage)])))
}
