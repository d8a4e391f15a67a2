package decide

import (
	"sync"

	"postern/policy"
)

// usage counts what a sandbox has used, in all and for each host.
type usage struct {
	maxHosts int

	// turn makes reading the counters, deciding and counting one step. It is
	// taken only under rules that read what a decision counts.
	turn sync.Mutex

	mu    sync.Mutex
	total policy.Counters
	hosts map[string]*policy.Counters
}

// track reports whether there is room to count for host.
func (u *usage) track(host string) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.hosts[host] == nil {
		if len(u.hosts) >= u.maxHosts {
			return false
		}
		u.hosts[host] = new(policy.Counters)
	}
	return true
}

func (u *usage) of(host string) policy.Usage {
	u.mu.Lock()
	defer u.mu.Unlock()
	used := policy.Usage{Counters: u.total}
	if counters := u.hosts[host]; counters != nil {
		used.Host = *counters
	}
	return used
}

func (u *usage) add(host string, more policy.Counters) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, counters := range []*policy.Counters{&u.total, u.hosts[host]} {
		if counters != nil {
			counters.Requests += more.Requests
			counters.Denied += more.Denied
			counters.BytesOut += more.BytesOut
			counters.BytesIn += more.BytesIn
			counters.Tokens += more.Tokens
		}
	}
}

// Usage returns a copy of the counters: the sandbox's, and those of each host.
func (j *Judge) Usage() (policy.Counters, map[string]policy.Counters) {
	j.usage.mu.Lock()
	defer j.usage.mu.Unlock()
	hosts := map[string]policy.Counters{}
	for host, counters := range j.usage.hosts {
		hosts[host] = *counters
	}
	return j.usage.total, hosts
}

// Count adds to the counters of the sandbox and of host.
func (j *Judge) Count(host string, more policy.Counters) { j.usage.add(host, more) }
