//go:build linux

package vmm

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"
)

const (
	maxQMPBytes     = 1 << 20
	migrationSocket = "migration"
	// stalled is the status of a machine whose write found the host's disk full. A snapshot keeps it.
	stalled = "io-error"
)

// A Staller is a [Machine] that stops by itself when a write finds the host's disk full. Resume tries that write again.
type Staller interface {
	// IsStalled is false if the machine does not answer.
	IsStalled(context.Context) bool
}

// qemuMachine is the folder that holds the machine's sockets.
type qemuMachine string

func (m qemuMachine) Pause(ctx context.Context) error {
	_, err := m.execute(ctx, "stop", "{}")
	return err
}

func (m qemuMachine) Resume(ctx context.Context) error {
	_, err := m.execute(ctx, "cont", "{}")
	return err
}

func (m qemuMachine) IsStalled(ctx context.Context) bool {
	status, err := m.execute(ctx, "query-status", "{}")
	return err == nil && status == stalled
}

// Save has QEMU migrate into a socket, since its own sandbox lets it start no helper.
func (m qemuMachine) Save(ctx context.Context, dir string) error {
	path := string(m) + "/" + migrationSocket
	_ = os.Remove(path) // A restore or an earlier snapshot may have left it.
	listener, err := net.Listen("unix", path)
	if err != nil {
		return err
	}
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	if err := os.Chmod(path, 0o666); err != nil {
		return err
	}
	for _, step := range [][2]string{{"migrate-set-parameters", `{"max-bandwidth": 1099511627776}`}, {"migrate", `{"uri": "unix:` + migrationSocket + `"}`}} {
		if _, err := m.execute(ctx, step[0], step[1]); err != nil {
			return err
		}
	}
	conn, err := listener.Accept()
	if err != nil {
		return err
	}
	defer conn.Close()
	state, err := os.Create(filepath.Join(dir, stateFile))
	if err != nil {
		return err
	}
	defer state.Close()
	if _, err := io.Copy(state, conn); err != nil {
		// QEMU would not go on while it still tries to migrate.
		conn.Close()
		_ = m.await(ctx, "query-migrate", "completed")
		return err
	}
	return m.await(ctx, "query-migrate", "completed")
}

func (m qemuMachine) load(ctx context.Context, dir string) error {
	state, err := os.Open(filepath.Join(dir, stateFile))
	if err != nil {
		return err
	}
	defer state.Close()
	conn, err := dial(ctx, string(m)+"/"+migrationSocket)
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, err := io.Copy(conn, state); err != nil {
		return err
	}
	// A state that is cut short must end in an error, not a wait.
	conn.Close()
	if err := m.await(ctx, "query-status", "paused", stalled); err != nil {
		return err
	}
	return m.Resume(ctx)
}

func (m qemuMachine) await(ctx context.Context, query string, wanted ...string) error {
	for {
		switch status, err := m.execute(ctx, query, "{}"); {
		case err != nil || slices.Contains(wanted, status):
			return err
		case status == "failed" || status == "cancelled":
			return fmt.Errorf("qemu: the snapshot has %s", status)
		}
		time.Sleep(time.Millisecond)
	}
}

// execute returns the status in the answer, if there is one.
func (m qemuMachine) execute(ctx context.Context, command, arguments string) (status string, err error) {
	conn, err := dial(ctx, string(m)+"/"+socketFile)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	replies := json.NewDecoder(io.LimitReader(conn, maxQMPBytes))
	for _, step := range [][2]string{{"qmp_capabilities", "{}"}, {command, arguments}} {
		_, err = fmt.Fprintf(conn, `{"execute": %q, "arguments": %s}`, step[0], step[1])
		if err == nil {
			status, err = awaitReply(replies)
		}
		if err != nil {
			return "", fmt.Errorf("qemu: %s: %w", step[0], err)
		}
	}
	return status, nil
}

// awaitReply skips the greeting and events.
func awaitReply(replies *json.Decoder) (status string, err error) {
	for {
		var reply struct {
			Return *struct{ Status string }
			Error  *struct{ Desc string }
		}
		switch err := replies.Decode(&reply); {
		case err != nil:
			return "", err
		case reply.Error != nil:
			return "", fmt.Errorf("refused with %q", reply.Error.Desc)
		case reply.Return != nil:
			return reply.Return.Status, nil
		}
	}
}
