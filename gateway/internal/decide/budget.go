package decide

import (
	"context"

	"postern/policy"
)

// scopesOf lists the sets of counters in an input's usage.
func scopesOf(u *policy.Usage) [4]*policy.Counters {
	return [...]*policy.Counters{&u.Counters, &u.Host, &u.LastMinute, &u.HostLastMinute}
}

// PassOut counts n bytes from the guest before they travel on, or says why they may not.
func (f *Flow) PassOut(n int64) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	undeclared := max(n-f.reserved, 0)
	if f.judge.Rules().Of(f.verdict.Request.Kind()).BytesOut {
		f.judge.usage.turn.Lock()
		defer f.judge.usage.turn.Unlock()
		f.checkBytesOut(undeclared)
	}
	if f.ctx.Err() != nil {
		return context.Cause(f.ctx)
	}
	f.reserved -= n - undeclared
	f.bytesOut.Add(n)
	f.judge.usage.add(f.verdict.Host(), policy.Counters{BytesOut: n, BytesSent: n}, undeclared-n)
	return nil
}

// checkBytesOut asks policy again, with the usage as it would be before the last of
// the undeclared bytes. What is left of a declared body stands as its length, so
// that a rule on bytes_out + content_length sees the same sum throughout.
func (f *Flow) checkBytesOut(undeclared int64) {
	used, first := f.judge.usage.of(f.verdict.Host()), f.verdict.Readings[0]
	now, ahead := first.Usage, max(undeclared-1, 0)-f.reserved
	for i, counters := range scopesOf(&now) {
		counters.BytesOut = max(scopesOf(&used)[i].BytesOut+ahead, 0)
		counters.BytesSent = max(scopesOf(&used)[i].BytesSent+ahead-first.HeaderLength, 0)
	}
	if now == first.Usage {
		return
	}
	f.rejudge(func(in *policy.Input) {
		in.Usage = now
		if in.ContentLength > 0 {
			in.ContentLength = f.reserved
		}
	})
}

// PassIn is [Flow.PassOut] for bytes to the guest. Policy is asked with the usage before the first of them.
func (f *Flow) PassIn(n int64) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.judge.Rules().Of(f.verdict.Request.Kind()).BytesIn {
		f.checkBytesIn()
	}
	if f.ctx.Err() != nil {
		return context.Cause(f.ctx)
	}
	f.bytesIn.Add(n)
	f.judge.usage.add(f.verdict.Host(), policy.Counters{BytesIn: n}, 0)
	return nil
}

func (f *Flow) checkBytesIn() {
	used, first := f.judge.usage.of(f.verdict.Host()), f.verdict.Readings[0].Usage
	now := first
	for i, counters := range scopesOf(&now) {
		counters.BytesIn = scopesOf(&used)[i].BytesIn
	}
	if now != first {
		f.rejudge(func(in *policy.Input) { in.Usage = now })
	}
}

// CountTokens adds a model's tokens to the usage of the flow's sandbox and host.
func (f *Flow) CountTokens(tokens int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.judge.usage.add(f.verdict.Host(), policy.Counters{Tokens: tokens}, 0)
}
