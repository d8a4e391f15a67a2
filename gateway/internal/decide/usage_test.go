package decide

import (
	"testing"
	"testing/synctest"
	"time"

	"postern/policy"
	"postern/test/want"
)

func TestTheLastMinuteSlidesForTheSandboxAndForEachHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		u := &NewJudge(Config{MaxHosts: 2}).usage
		u.track("a")
		u.track("b")
		for second := range int64(200) {
			u.add([]string{"a", "b"}[second%2], policy.Counters{Requests: 1, Tokens: 10}, 0)
			used := u.of("a")
			want.Equal(t, used.Requests, second+1)
			want.Equal(t, used.LastMinute, policy.Counters{Requests: min(second+1, 61), Tokens: 10 * min(second+1, 61)})
			want.Equal(t, used.HostLastMinute.Requests+u.of("b").HostLastMinute.Requests, used.LastMinute.Requests)
			time.Sleep(time.Second)
		}
		time.Sleep(time.Minute)
		want.Equal(t, u.of("a"), policy.Usage{Counters: policy.Counters{Requests: 200, Tokens: 2000}, Host: policy.Counters{Requests: 100, Tokens: 1000}})
		want.Equal(t, len(u.recent), 0)
	})
}

func TestARefundNeverBecomesACredit(t *testing.T) {
	for _, wait := range []time.Duration{30 * time.Second, 2 * time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			u, declared := &NewJudge(Config{}).usage, policy.Counters{BytesOut: 1000}
			counted := u.add("a", declared, 0)
			time.Sleep(wait)
			u.of("a")
			u.refund(counted, declared)
			for range 3 {
				want.Equal(t, u.of("a"), policy.Usage{})
				time.Sleep(40 * time.Second)
			}
		})
	}
}

func TestADeclaredBodyCountsInEveryMinuteUntilItLeaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		u := &NewJudge(Config{}).usage
		u.add("a", policy.Counters{}, 1000)
		time.Sleep(time.Hour)
		want.Equal(t, u.of("a").LastMinute.BytesOut, 1000)
		u.add("a", policy.Counters{BytesOut: 1000}, -1000)
		time.Sleep(time.Minute)
		want.Equal(t, u.of("a").LastMinute.BytesOut, 1000)
		time.Sleep(time.Second)
		want.Equal(t, u.of("a"), policy.Usage{Counters: policy.Counters{BytesOut: 1000}})
	})
}
