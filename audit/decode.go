package audit

import (
	"bytes"
	"errors"
	"strconv"

	"github.com/go-json-experiment/json"

	"postern/audit/internal/compact"
)

func decodeRecord(text []byte, r *Record) error {
	*r = (Record{})
	if !compact.Members(text, r.setCommon) {
		*r = Record{}
		if err := json.Unmarshal(text, r, jsonOptions); err != nil {
			return err
		}
	}
	if r.V == 0 || r.Kind == "" {
		return errors.New(`it has no "v" or no "kind"`)
	}
	return nil
}

// setCommon is the quick way to read decisions and results, which are nearly all
// of a log. Any other field sends the whole line to the general decoder.
func (r *Record) setCommon(name, value []byte) bool {
	switch string(name) {
	case "v":
		return compact.Whole(value, &r.V)
	case "seq":
		return compact.Whole(value, &r.Seq)
	case "time":
		return len(value) == len(`"2006-01-02T15:04:05.000000Z"`) && value[20] == '.' && value[27] == 'Z' && r.Time.UnmarshalJSON(value) == nil
	case "sandbox":
		return compact.String(value, &r.Sandbox)
	case "kind":
		return compact.String(value, &r.Kind)
	case "prev":
		return compact.String(value, &r.Prev)
	case "id":
		return compact.String(value, &r.ID)
	case "policy":
		return compact.String(value, &r.Policy)
	case "guardrails":
		return compact.Strings(value, &r.Guardrails)
	case "reasons":
		return compact.Strings(value, &r.Reasons)
	case "decision":
		return compact.String(value, &r.Decision)
	case "verdict":
		return compact.String(value, &r.Verdict)
	case "by":
		return compact.String(value, &r.By)
	case "quiet":
		r.Quiet = value[0] == 't'
		return r.Quiet
	case "input":
		r.Input = bytes.Clone(value)
		return value[0] == '{'
	case "credentials":
		return compact.Strings(value, &r.Credentials)
	case "socket":
		return compact.String(value, &r.Socket)
	case "status":
		return compact.Whole(value, &r.Status)
	case "address":
		return compact.String(value, &r.Address)
	case "bytes_out":
		return compact.Whole(value, &r.BytesOut)
	case "bytes_in":
		return compact.Whole(value, &r.BytesIn)
	case "duration_ms":
		var err error
		r.DurationMS, err = strconv.ParseFloat(string(value), 64)
		return err == nil
	case "request_sha256":
		return compact.String(value, &r.RequestSHA256)
	case "response_sha256":
		return compact.String(value, &r.ResponseSHA256)
	case "response_content_sha256":
		return compact.String(value, &r.ResponseContentSHA256)
	case "model":
		return compact.String(value, &r.Model)
	case "tokens_in":
		return compact.Whole(value, &r.TokensIn)
	case "tokens_out":
		return compact.Whole(value, &r.TokensOut)
	case "tokens_fresh":
		return compact.Whole(value, &r.TokensFresh)
	case "tokens_cache_read":
		return compact.Whole(value, &r.TokensCacheRead)
	case "tokens_cache_write":
		return compact.Whole(value, &r.TokensCacheWrite)
	case "tools":
		return compact.Strings(value, &r.Tools)
	}
	return false
}

// A Target is where a decision's traffic was going: the part of its input that
// every reader wants.
type Target struct {
	Host    string `json:"host"`
	Port    uint16 `json:"port,omitempty"`
	Scheme  string `json:"scheme,omitempty"`
	Method  string `json:"method,omitempty"`
	RawPath string `json:"raw_path,omitempty"`
	// Type is a DNS query's type.
	Type string `json:"type,omitempty"`
}

// Target reads a decision's Input. For a record with none, it gives Host and Port.
func (r *Record) Target() Target {
	t := Target{Host: r.Host, Port: r.Port}
	if len(r.Input) > 0 && !compact.Members(r.Input, t.set) {
		general := Target{Host: r.Host, Port: r.Port}
		_ = json.Unmarshal(r.Input, &general, jsonOptions) // what could be read is still of use
		return general
	}
	return t
}

func (t *Target) set(name, value []byte) bool {
	switch string(name) {
	case "host":
		return compact.String(value, &t.Host)
	case "port":
		return compact.Whole(value, &t.Port)
	case "scheme":
		return compact.String(value, &t.Scheme)
	case "method":
		return compact.String(value, &t.Method)
	case "raw_path":
		return compact.String(value, &t.RawPath)
	case "type":
		return compact.String(value, &t.Type)
	}
	return true
}
