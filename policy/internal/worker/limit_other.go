//go:build !linux

package worker

import (
	"fmt"
	"os"
	"os/exec"
	"time"
)

func command() (*exec.Cmd, error) {
	self, err := os.Executable()
	return exec.Command(self), err
}

// limitMemory can only watch, since other systems do not enforce a limit on the address space.
func limitMemory() error {
	go func() {
		for range time.Tick(10 * time.Millisecond) {
			if heldBytes() > MaxMemory {
				fmt.Fprintln(os.Stderr, "out of memory")
				os.Exit(1)
			}
		}
	}()
	return nil
}
