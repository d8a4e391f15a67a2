//go:build linux

package machine

import (
	"context"
	"errors"
)

func bootVirtual(context.Context, Config, string) (*Machine, error) {
	return nil, errors.New("only --vmm none is built so far")
}
