package relay

import (
	"context"
	"errors"
	"io"
	"sync"

	"postern/audit"
	"postern/gateway/internal/decide"
	"postern/gateway/internal/memory"
	"postern/gateway/internal/record"
)

// A meter counts, digests and inspects one direction of a flow. Its methods but Read take nil.
type meter struct {
	flow         *decide.Flow
	pass         func(n int64) error
	source       io.Reader
	recoverPanic func()
	// atEnd may be nil. It runs when the last byte has been read.
	atEnd func()

	// mu guards what follows: net/http may still read a request's body while the result is written.
	mu     sync.Mutex
	digest digest
	size   int64
	// length is negative if it is not known.
	length int64
	// err is io.EOF, the failure, or nil while there is more to read.
	err        error
	isFinished bool
	// inspector may be nil.
	inspector *bodyInspector
}

func (r *Relay) newMeter(flow *decide.Flow, pass func(int64) error, source io.Reader, length int64) *meter {
	return &meter{flow: flow, pass: pass, source: source, length: length, recoverPanic: r.config.RecoverPanic}
}

// Read parses what passes, and may run on a goroutine of net/http's, so it recovers from its own faults.
func (m *meter) Read(p []byte) (n int, err error) {
	defer m.recoverPanic()
	err = decide.ErrNetworkCut // This stands after a fault.
	n, err = m.read(p)
	return n, err
}

func (m *meter) read(p []byte) (int, error) {
	if m.hasEndedWell() {
		return 0, io.EOF
	}
	n, err := m.source.Read(p)
	if n > 0 {
		memory.From(m.flow.Context()).PaceBytes(m.flow.Context(), int64(n))
		if refusal := m.pass(int64(n)); refusal != nil {
			n, err = 0, refusal
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.isFinished {
		return 0, io.ErrClosedPipe
	}
	isLast := errors.Is(err, io.EOF) || err == nil && m.size+int64(n) == m.length
	if refusal := m.inspect(p[:n], isLast); refusal != nil {
		n, err = 0, refusal
	}
	m.size += int64(n)
	m.digest.write(p[:n])
	if m.err == nil {
		m.err = err
	}
	if errors.Is(err, io.EOF) && m.atEnd != nil {
		m.atEnd()
	}
	return n, err
}

func (m *meter) inspect(chunk []byte, isLast bool) error {
	if m.inspector == nil {
		return nil
	}
	if err := m.inspector.see(chunk, isLast); err != nil || len(chunk) == 0 {
		return err
	}
	// The inspector may have raised an alert, which cut the network.
	return context.Cause(m.flow.Context())
}

func (m *meter) state() error {
	if m == nil {
		return io.EOF
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.err
}

func (m *meter) hasEnded() bool { return m.state() != nil }

func (m *meter) hasEndedWell() bool { return errors.Is(m.state(), io.EOF) }

// failure is nil unless reading has failed.
func (m *meter) failure() error {
	if m.hasEndedWell() {
		return nil
	}
	return m.state()
}

// contentSize is the number of bytes that passed, decoded if they were.
func (m *meter) contentSize() int64 {
	if m == nil {
		return 0
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.inspector == nil {
		return m.size
	}
	return max(m.size, m.inspector.size)
}

// isContentWhole reports whether the inspector saw all of the content.
func (m *meter) isContentWhole() bool {
	return m != nil && m.hasEndedWell() && m.inspector != nil && m.inspector.isWhole
}

// A summary is what a result record says about one body.
type summary struct {
	digest, contentDigest string
	captured              *audit.Body
	// lacksDigest and lacksCapture are set if memory was short.
	lacksDigest, lacksCapture bool
}

func (s summary) missing(side string) (fields []string) {
	if s.lacksDigest {
		fields = append(fields, side+"_content_sha256")
	}
	if s.lacksCapture {
		fields = append(fields, side+"_body")
	}
	return fields
}

// finish ends all reading.
func (m *meter) finish(recorder *record.Recorder) (s summary) {
	if m == nil {
		return s
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.isFinished = true
	if m.inspector != nil {
		s = m.inspector.finish(recorder)
	}
	if sum := m.digest.sum(); m.size > 0 {
		s.digest = sum
	}
	return s
}
