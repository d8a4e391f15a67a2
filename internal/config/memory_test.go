package config

import (
	"testing"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"postern/test/want"
)

func TestTheDefaultTotalIsAQuarterOfWhatTheProcessMayUse(t *testing.T) {
	unknown := func() (uint64, error) { return 0, memlimit.ErrNoLimit }
	for name, c := range map[string]struct {
		host, cgroup memlimit.Provider
		total        int64
	}{
		"no cgroup limit":         {memlimit.Limit(16 << 30), unknown, 4 << 30},
		"a smaller cgroup":        {memlimit.Limit(16 << 30), memlimit.Limit(2 << 30), 512 << 20},
		"a cgroup above its host": {memlimit.Limit(4 << 30), memlimit.Limit(64 << 30), 1 << 30},
		"a tiny host":             {memlimit.Limit(512 << 20), unknown, 256 << 20},
		"nothing known":           {unknown, unknown, 256 << 20},
	} {
		t.Run(name, func(t *testing.T) { want.Equal(t, defaultTotal(c.host, c.cgroup), c.total) })
	}
}
