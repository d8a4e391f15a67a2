package record

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"postern/audit"
	"postern/gateway/internal/decide"
	"postern/gateway/internal/plain"
	"postern/policy"
)

// The inputs in a record may have freeBytes, and bytesPerSent for each byte that the guest sent.
const (
	freeBytes    = 64 << 10
	bytesPerSent = 16
	// freeMessageBytes is less, since each message repeats its upgrade, and may be six bytes long.
	freeMessageBytes = 8 << 10

	// maxLastWords is how often a task can try to give up once its log is full.
	maxLastWords = 4

	lookupNote     = "Postern sent this itself, to learn a package's dates"
	fileLookupNote = "Postern sent this itself, to learn where a package's files are"
)

// Decision writes a verdict that no traffic follows, and returns it with its ID.
// If it cannot be written, it becomes a refusal.
func (r *Recorder) Decision(v decide.Verdict) decide.Verdict {
	if r.isFull() {
		r.OverLimit(r.logLimit())
		return v.Refused(audit.ByLimit, r.logLimit().Error())
	}
	return r.write(v)
}

// GiveUp is [Recorder.Decision] for the request that ends the task, which a full log must not stop.
func (r *Recorder) GiveUp(v decide.Verdict) decide.Verdict {
	if r.isFull() && r.lastWords.Add(1) <= maxLastWords {
		return r.write(v)
	}
	return r.Decision(v)
}

// BeforeGivingUp is [Recorder.Decision] for a step on the way to giving up. At a full log
// it is only counted, and stays allowed.
func (r *Recorder) BeforeGivingUp(v decide.Verdict) decide.Verdict {
	if r.isFull() {
		r.OverLimit(r.logLimit())
		return v
	}
	return r.write(v)
}

func (r *Recorder) write(v decide.Verdict) decide.Verdict {
	inputs, fits := r.inputsOf(&v)
	if !fits {
		v = bare(v.Refused(audit.ByLimit, "the request's record would be far larger than the request: send it uncompressed, or in smaller parts"))
		inputs, _ = r.inputsOf(&v)
	}
	record := r.decisionRecord(&v, inputs)
	if err := r.Log.Write(record); err != nil {
		r.Notice("the audit log cannot be written: " + err.Error())
		// If only its size was the trouble, a bare record still fits.
		v = bare(v.Refused(audit.ByError, "the decision cannot be recorded"))
		inputs, _ = r.inputsOf(&v)
		record = r.decisionRecord(&v, inputs)
		if r.Log.Write(record) != nil {
			record.ID = ""
		}
	}
	v.ID = record.ID
	v.Reasons = record.Reasons
	if (!v.Allows() || v.By == audit.ByObserve) && !v.Quiet {
		r.Notice(describe(&v))
	}
	r.OnDecision(&v)
	return v
}

// bare keeps only where a refused request was going. No verdict can be derived from that.
func bare(v decide.Verdict) decide.Verdict {
	first := v.Readings[0]
	v.Answer = ""
	v.Readings = []*policy.Input{{
		Host: first.Host, Port: first.Port, Origin: first.Origin, Scheme: first.Scheme,
		Method: plain.Shorten(first.Method, 30), RawPath: plain.Shorten(first.RawPath, 200),
		Sandbox: first.Sandbox, Time: first.Time,
	}}
	return v
}

// recordedInputs are a verdict's readings, as its record holds them.
type recordedInputs struct {
	all []json.RawMessage
	// isMasked is set if a secret that the rules saw was taken out.
	isMasked bool
}

// inputsOf reports whether the recorded inputs are in proportion to what the guest sent.
func (r *Recorder) inputsOf(v *decide.Verdict) (inputs recordedInputs, fits bool) {
	room := freeBytes + bytesPerSent*v.Request.Size()
	if v.Request.Socket() != "" {
		room -= freeBytes - freeMessageBytes
	}
	maskURL := v.Request.URLMask()
	for _, in := range v.Readings {
		recorded := policy.Recorded(v.Request.Kind(), in, v.Rules.All...)
		room -= int64(len(recorded) - sizeOfSandbox(in))
		if room < 0 {
			return recordedInputs{}, false
		}
		clean := recorded
		if masked := maskURL(in); masked != in {
			clean = policy.Recorded(v.Request.Kind(), masked, v.Rules.All...)
		}
		clean = r.Masks.Recorded(r.withoutSecrets(clean))
		inputs.all = append(inputs.all, clean)
		inputs.isMasked = inputs.isMasked || !bytes.Equal(clean, recorded)
	}
	return inputs, true
}

// sizeOfSandbox is about the part of a record that the operator, the caller and the rules chose.
func sizeOfSandbox(in *policy.Input) (size int) {
	for _, mark := range in.Sandbox.Marks {
		size += len(mark)
	}
	for _, pairs := range []map[string]string{in.Sandbox.Labels, in.Sandbox.Metadata} {
		for key, value := range pairs {
			size += len(key) + len(value)
		}
	}
	return size
}

// withoutSecrets covers a guest that has learned a real secret elsewhere.
func (r *Recorder) withoutSecrets(recorded json.RawMessage) json.RawMessage {
	text := string(recorded)
	clean := r.Credentials.Redact(text)
	if clean != text && json.Valid([]byte(clean)) {
		return json.RawMessage(clean)
	}
	return recorded
}

func (r *Recorder) decisionRecord(v *decide.Verdict, inputs recordedInputs) *audit.Record {
	record := &audit.Record{
		Kind: audit.Kind(v.Request.Kind()), Policy: v.Rules.Policy().Digest(), Guardrails: v.Rules.GuardrailDigests,
		Decision: audit.Deny, Verdict: v.Answer, By: v.By, Quiet: v.Quiet,
		Credentials: v.Credentials, Grant: v.Grant, Socket: v.Request.Socket(), Input: inputs.all[0], Masked: inputs.isMasked,
	}
	if v.Allows() {
		record.Decision = audit.Allow
		record.Marks = r.SafeTexts(v.Marks)
	}
	if v.Approval != "" {
		record.Asks = r.SafeTexts(v.Asks)
		record.Approval = v.Approval
		record.Who = v.Who
	}
	if s := v.Shadow; s != nil {
		record.Shadow = &audit.Shadow{
			Policy: s.Policy, Verdict: s.Verdict, Error: r.SafeText(s.Error), Reasons: r.SafeTexts(s.Reasons),
			Asks: r.SafeTexts(s.Asks), Marks: r.SafeTexts(s.Marks), Withhold: r.SafeTexts(s.Withhold), Alerts: r.SafeTexts(s.Alerts),
		}
	}
	if len(inputs.all) > 1 {
		record.Readings = inputs.all[1:]
	}
	record.Reasons = r.SafeTexts(v.Reasons)
	if v.Request.IsFileLookup() {
		record.Reasons = append(slices.Clip(record.Reasons), fileLookupNote)
	} else if v.Request.IsLookup() {
		record.Reasons = append(slices.Clip(record.Reasons), lookupNote)
	}
	return record
}

// describe returns the operator's line.
func describe(v *decide.Verdict) string {
	verb := "refused"
	if v.Allows() {
		verb = "would refuse"
	}
	line := fmt.Sprintf("%s %s: %s", verb, v.Subject(), strings.Join(v.Reasons, "; "))
	if v.Hint != "" {
		line += " (" + v.Hint + ")"
	}
	if v.ID != "" {
		line += " [" + v.ID + "]"
	}
	return line
}
