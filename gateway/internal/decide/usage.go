package decide

import (
	"sync"
	"time"

	"postern/policy"
)

// usage counts what a sandbox has used, in all and for each host.
type usage struct {
	maxHosts int
	started  time.Time

	// turn makes reading the counters, deciding and counting one step. It is
	// taken only under rules that read what a decision counts.
	turn sync.Mutex

	mu    sync.Mutex
	all   account
	hosts map[string]*account
	// untracked stands for the hosts that there was no room for.
	untracked account
	// recent holds the last minute, the oldest first.
	recent []*second
}

// An account is the sandbox's, or one host's.
type account struct {
	total, lastMinute policy.Counters
	// reserved is what is declared of bodies, and has not left. It counts in every minute until it does.
	reserved int64
	newest   *second
}

func (a *account) counters() (total, lastMinute policy.Counters) {
	total, lastMinute = a.total, a.lastMinute
	reserved := policy.Counters{BytesOut: a.reserved, BytesSent: a.reserved}
	addTo(&total, reserved, 1)
	addTo(&lastMinute, reserved, 1)
	return total, lastMinute
}

// A second is what one host used in one second.
type second struct {
	number    int64
	host      *account
	counters  policy.Counters
	isExpired bool
}

// track reports whether there is room to count for host.
func (u *usage) track(host string) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.hosts[host] == nil {
		if len(u.hosts) >= u.maxHosts {
			return false
		}
		u.hosts[host] = new(account)
	}
	return true
}

// advance returns the number of this second. A second counts until all of it is a minute old.
func (u *usage) advance() int64 {
	now := int64(time.Since(u.started) / time.Second)
	for len(u.recent) > 0 && now-u.recent[0].number > 60 {
		old := u.recent[0]
		old.isExpired = true
		addTo(&u.all.lastMinute, old.counters, -1)
		addTo(&old.host.lastMinute, old.counters, -1)
		u.recent[0] = nil
		u.recent = u.recent[1:]
	}
	return now
}

func (u *usage) of(host string) policy.Usage {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.advance()
	var used policy.Usage
	used.Counters, used.LastMinute = u.all.counters()
	if own := u.hosts[host]; own != nil {
		used.Host, used.HostLastMinute = own.counters()
	}
	return used
}

// add returns the second in which more was counted. reserve may be negative.
func (u *usage) add(host string, more policy.Counters, reserve int64) *second {
	u.mu.Lock()
	defer u.mu.Unlock()
	now, own := u.advance(), u.hosts[host]
	if own == nil {
		own = &u.untracked
	}
	if own.newest == nil || own.newest.number != now {
		own.newest = &second{number: now, host: own}
		u.recent = append(u.recent, own.newest)
	}
	u.count(own.newest, more, 1)
	own.reserved += reserve
	u.all.reserved += reserve
	return own.newest
}

// refund takes back what was counted in that second. In a later one it would outlast the charge, as a credit.
func (u *usage) refund(counted *second, less policy.Counters) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.count(counted, less, -1)
}

func (u *usage) count(s *second, counters policy.Counters, sign int64) {
	addTo(&u.all.total, counters, sign)
	addTo(&s.host.total, counters, sign)
	if !s.isExpired {
		addTo(&s.counters, counters, sign)
		addTo(&u.all.lastMinute, counters, sign)
		addTo(&s.host.lastMinute, counters, sign)
	}
}

func addTo(sum *policy.Counters, more policy.Counters, sign int64) {
	sum.Requests += sign * more.Requests
	sum.Denied += sign * more.Denied
	sum.BytesOut += sign * more.BytesOut
	sum.BytesSent += sign * more.BytesSent
	sum.BytesIn += sign * more.BytesIn
	sum.Tokens += sign * more.Tokens
}

// Usage returns a copy of the totals: the sandbox's, and those of each host.
func (j *Judge) Usage() (policy.Counters, map[string]policy.Counters) {
	j.usage.mu.Lock()
	defer j.usage.mu.Unlock()
	hosts := map[string]policy.Counters{}
	for host, own := range j.usage.hosts {
		hosts[host] = own.total
	}
	return j.usage.all.total, hosts
}

// Count adds to the counters of the sandbox and of host.
func (j *Judge) Count(host string, more policy.Counters) { j.usage.add(host, more, 0) }
