//go:build linux

package server

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"postern/internal/machine"
	"postern/internal/server/e2b"
)

const (
	// samplePeriod is E2B's, whose samples also bear the time at which their period began.
	samplePeriod = 5 * time.Second
	// sampleTimeout is less, so that callers do not queue up behind a guest that is silent.
	sampleTimeout  = 4 * time.Second
	maxSamples     = 720
	maxUsageAnswer = 4 << 10
)

type sample struct {
	Time time.Time `json:"timestamp"`
	Unix int64     `json:"timestampUnix"`
	CPUs int       `json:"cpuCount"`
	e2b.Usage
}

// A usageLog has a sandbox's last samples. One is taken only when a caller asks, so an idle sandbox costs nothing.
type usageLog struct {
	mu      sync.Mutex // guards the rest, and is held while the guest answers
	asked   time.Time  // the last period in which the guest was asked
	samples []sample
}

// update measures at most once in a period. A guest that gives no answer leaves a gap.
func (u *usageLog) update(now time.Time, measure func() (sample, error)) {
	u.mu.Lock()
	defer u.mu.Unlock()
	period := now.UTC().Truncate(samplePeriod)
	if !period.After(u.asked) {
		return
	}
	u.asked = period
	next, err := measure()
	if err != nil {
		return
	}
	next.Time, next.Unix = period, period.Unix()
	if len(u.samples) == maxSamples {
		u.samples = slices.Delete(u.samples, 0, 1)
	}
	u.samples = append(u.samples, next)
}

// between returns the samples whose periods overlap these seconds.
func (u *usageLog) between(start, end int64) []sample {
	u.mu.Lock()
	defer u.mu.Unlock()
	found := []sample{}
	for _, s := range u.samples {
		if s.Time.Add(samplePeriod).Unix() > start && s.Unix <= end {
			found = append(found, s)
		}
	}
	return found
}

// sandboxUsage does not wake a paused sandbox.
func (s *Server) sandboxUsage(c call, _ none) ([]sample, error) {
	start, err := unixTimeIn(c, "start", 0)
	if err != nil {
		return nil, err
	}
	end, err := unixTimeIn(c, "end", math.MaxInt64)
	if err != nil {
		return nil, err
	}
	if c.box.envdVersion() == firstEnvdVersion {
		return nil, unsupported("measuring a sandbox that an earlier release started")
	}
	if l, err := c.box.running(); err == nil {
		if l.Guest.Machine().Info().VMM == machine.None {
			return nil, unsupported("measuring a sandbox that has no virtual machine")
		}
		c.box.usage.update(time.Now(), func() (sample, error) { return measure(c.Context(), l.Guest.Machine()) })
	}
	return c.box.usage.between(start, end), nil
}

func unixTimeIn(c call, name string, otherwise int64) (int64, error) {
	if !c.URL.Query().Has(name) {
		return otherwise, nil
	}
	seconds, err := strconv.ParseInt(c.URL.Query().Get(name), 10, 64)
	if err != nil {
		return 0, problem{http.StatusBadRequest, name + " must be a Unix time in seconds"}
	}
	return seconds, nil
}

// measure asks the guest, which can lie within the size of its machine.
func measure(ctx context.Context, m *machine.Machine) (sample, error) {
	ctx, cancel := context.WithTimeout(ctx, sampleTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://agent/usage", nil)
	if err != nil {
		return sample{}, err
	}
	response, err := m.AgentTransport().RoundTrip(request)
	if err != nil {
		return sample{}, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return sample{}, fmt.Errorf("the agent sent the status %d", response.StatusCode)
	}
	var usage e2b.Usage
	err = json.NewDecoder(io.LimitReader(response.Body, maxUsageAnswer)).Decode(&usage)
	info := m.Info()
	return sample{CPUs: info.CPUs, Usage: usage.Within(info.MemoryBytes, info.DiskBytes)}, err
}
