package decide

import (
	"context"

	"postern/policy"
)

// PassOut counts n bytes from the guest before they travel on, or says why they may not.
func (f *Flow) PassOut(n int64) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.judge.Rules().Of(f.verdict.Request.Kind()).BytesOut {
		f.checkBytesOut()
	}
	if f.ctx.Err() != nil {
		return context.Cause(f.ctx)
	}
	covered := min(n, f.reserved)
	f.reserved -= covered
	f.bytesOut.Add(n)
	if n > covered {
		f.judge.usage.add(f.verdict.Host(), policy.Counters{BytesOut: n - covered})
	}
	return nil
}

// checkBytesOut asks policy again with the bytes sent so far. What is left of a
// declared body stands as its length, so that a rule on bytes_out +
// content_length sees the same sum throughout.
func (f *Flow) checkBytesOut() {
	used, first := f.judge.usage.of(f.verdict.Host()), f.verdict.Readings[0].Usage
	now := first
	now.BytesOut = used.BytesOut - f.reserved
	now.Host.BytesOut = used.Host.BytesOut - f.reserved
	if now == first {
		return
	}
	f.rejudge(func(in *policy.Input) {
		in.Usage = now
		if in.ContentLength > 0 {
			in.ContentLength = f.reserved
		}
	})
}

// PassIn is [Flow.PassOut] for bytes to the guest.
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
	f.judge.usage.add(f.verdict.Host(), policy.Counters{BytesIn: n})
	return nil
}

func (f *Flow) checkBytesIn() {
	used, first := f.judge.usage.of(f.verdict.Host()), f.verdict.Readings[0].Usage
	now := first
	now.BytesIn = used.BytesIn
	now.Host.BytesIn = used.Host.BytesIn
	if now != first {
		f.rejudge(func(in *policy.Input) { in.Usage = now })
	}
}

// CountTokens adds a model's tokens to the usage of the flow's sandbox and host.
func (f *Flow) CountTokens(tokens int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.judge.usage.add(f.verdict.Host(), policy.Counters{Tokens: tokens})
}
