//go:build linux

package agent

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"
)

// A freezer stops every process but the agent. A container engine makes its cgroups beside that of the tasks.
type freezer struct {
	mu     sync.Mutex // guards frozen
	frozen []string   // leaves out the cgroups that a task froze, which stay so
}

// freeze waits a while for the last process to stop. One that is stuck in the kernel stops on its way out.
func (f *freezer) freeze(tasks string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	deadline := time.Now().Add(5 * time.Second)
	// The tasks go first, so that they make no more cgroups.
	if err := f.freezeGroup(tasks, deadline); err != nil {
		return err
	}
	root := filepath.Dir(tasks)
	groups, err := os.ReadDir(root)
	if err != nil {
		return err
	}
	// Some programs empty the root cgroup, and so move the agent.
	membership, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return err
	}
	_, own, _ := strings.Cut(strings.TrimSpace(string(membership)), "0::/")
	own, _, _ = strings.Cut(own, "/")
	for _, group := range groups {
		if group.IsDir() && group.Name() != own {
			err = errors.Join(err, f.freezeGroup(filepath.Join(root, group.Name()), deadline))
		}
	}
	return err
}

func (f *freezer) freezeGroup(group string, deadline time.Time) error {
	if state, _ := os.ReadFile(group + "/cgroup.freeze"); string(state) != "0\n" {
		return nil
	}
	if err := os.WriteFile(group+"/cgroup.freeze", []byte("1"), 0); err != nil {
		return err
	}
	f.frozen = append(f.frozen, group)
	for ; time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		if events, _ := os.ReadFile(group + "/cgroup.events"); bytes.Contains(events, []byte("frozen 1")) {
			break
		}
	}
	return nil
}

func (f *freezer) thaw() (failures error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, group := range f.frozen {
		if err := os.WriteFile(group+"/cgroup.freeze", []byte("0"), 0); !errors.Is(err, fs.ErrNotExist) {
			failures = errors.Join(failures, err)
		}
	}
	f.frozen = nil
	return failures
}
