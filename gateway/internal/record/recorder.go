// Package record writes a sandbox's records. It alone makes a [Permit], and only
// for a verdict that allows and is in the log.
package record

import (
	"sync/atomic"

	"postern/audit"
	"postern/gateway/credential"
	"postern/gateway/internal/decide"
	"postern/gateway/internal/parse"
	"postern/gateway/internal/plain"
)

// maxText bounds a reason or an error, which may quote the guest.
const maxText = 1000

// maxMessages bounds a list of them, over all readings together.
const maxMessages = 64

// A Log is where records go.
type Log interface {
	Write(*audit.Record) error
	StoreBody(content []byte, truncated bool) (*audit.Body, error)
	Size() int64
}

// A Recorder writes for one sandbox.
type Recorder struct {
	Log Log
	// LogBytes is the size of log at which all traffic is refused.
	LogBytes    int64
	Credentials *credential.Set
	Masks       parse.Masks
	// OnNotice may be nil. It gets lines for the operator.
	OnNotice func(string)
	// OnDecision gets each recorded verdict, before its traffic goes on.
	OnDecision func(*decide.Verdict)

	tally tally
	// lastWords counts the records that were written past LogBytes.
	lastWords atomic.Int32
}

func (r *Recorder) isFull() bool { return r.Log.Size() >= r.LogBytes }

func (r *Recorder) logLimit() parse.LimitError {
	return parse.LimitError{Key: "log_size", Value: r.LogBytes}
}

// Write is for records that no traffic waits for.
func (r *Recorder) Write(record *audit.Record) {
	if err := r.Log.Write(record); err != nil {
		r.Notice("the audit log cannot be written: " + err.Error())
	}
}

// WriteIfRoom is for a record that a guest can cause at will, and that its traffic waits for.
func (r *Recorder) WriteIfRoom(record *audit.Record) error {
	if r.isFull() {
		return r.logLimit()
	}
	return r.Log.Write(record)
}

// Notice gives the operator a line, without secrets.
func (r *Recorder) Notice(line string) {
	if r.OnNotice != nil {
		r.OnNotice(r.Masks.Text(r.Credentials.Redact(line)))
	}
}

// SafeText makes text that may quote the guest fit for a record.
func (r *Recorder) SafeText(text string) string {
	return plain.Shorten(r.Masks.Text(r.Credentials.Redact(text)), maxText)
}

// SafeTexts is [Recorder.SafeText] for the first maxMessages of a list.
func (r *Recorder) SafeTexts(texts []string) (safe []string) {
	for _, text := range texts[:min(len(texts), maxMessages)] {
		safe = append(safe, r.SafeText(text))
	}
	return safe
}

// StoreBody keeps a captured body, masked. It returns nil if it cannot.
func (r *Recorder) StoreBody(content []byte, truncated bool) *audit.Body {
	if r.isFull() {
		return nil
	}
	body, err := r.Log.StoreBody([]byte(r.Credentials.Redact(string(r.Masks.Content(content)))), truncated)
	if err != nil {
		r.Notice("a captured body cannot be stored: " + err.Error())
	}
	return body
}
