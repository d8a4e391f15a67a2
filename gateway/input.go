package gateway

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"net/http"

	"postern/dns/hostname"
	"postern/gateway/credential"
	"postern/gateway/internal/parse"
	"postern/gateway/internal/rules"
	"postern/policy"
)

// Inputs returns what a gateway under these policies would ask them about a
// request with an absolute URL: one input for each reading, with secrets masked.
// It uses no network. The error is the reason why a gateway would refuse the
// request without asking.
func Inputs(r *http.Request, body []byte, sandbox policy.Sandbox, policies ...*policy.Policy) ([]*policy.Input, error) {
	if hostname.DefaultPort(r.URL.Scheme) == 0 {
		return nil, errors.New("the URL must start with http:// or https://")
	}
	r = r.Clone(r.Context())
	r.ContentLength = int64(len(body))
	r.Body = io.NopCloser(bytes.NewReader(body))
	r.TLS = nil
	sandbox.Phase = cmp.Or(sandbox.Phase, phaseTask)
	set := rules.New(policies, sandbox)
	parser := &parse.Parser{
		Masks:       parse.NewMasks(new(credential.Set), nil),
		BodyBytes:   Limits{}.withDefaults().BodyBytes,
		KeepsBodies: true,
		Complete: func(in *policy.Input) *rules.Set {
			in.Sandbox = sandbox
			return set
		},
	}
	request, refusal := parser.Locate(r, parse.Peer{})
	request, refusal = parser.Parse(r.Context(), request, refusal, parse.ListReadings, parse.ResolveGitHub, parse.ReadBody)
	if refusal != nil {
		return nil, refusal
	}
	return request.Readings(), nil
}
