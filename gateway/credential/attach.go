package credential

import (
	"context"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"postern/gateway/credential/internal/carrier"
	"postern/gateway/internal/leased"
	"postern/gateway/internal/memory"
)

// gitPath matches git's smart HTTP and LFS requests, for which GitHub takes a
// token only as a Basic password.
var gitPath = regexp.MustCompile(`^/[^/]+/[^/]+/(info/refs|git-upload-pack|git-receive-pack|info/lfs/.*)$`)

// Attach puts the credentials into out, which must be final but for them and
// share neither its header nor its URL. It may fetch a token and replace the
// body. After an error, which holds no secret, out must not be sent.
//
// What it adds to out, and holds of its body, counts toward the limit on memory
// of the sandbox that ctx belongs to.
func (p *Plan) Attach(ctx context.Context, out *http.Request) error {
	if p.refusal != nil {
		return p.refusal
	}
	if len(p.bound) == 0 {
		return nil
	}
	p.removeForeign(out)
	if p.target.isBatch() {
		if err := p.holdBatch(leased.NewBytes(ctx, memory.Body), out); err != nil {
			return err
		}
	}
	if p.scrubsBodies() {
		// Compressed frames would hide an echo, and clients do without them.
		delete(out.Header, "Sec-Websocket-Extensions")
	}
	for name, values := range p.sent {
		out.Header[name] = slices.Clone(values)
	}
	if p.isBareRead(out) || p.target.isBatch() {
		p.asked = out.Clone(ctx)
	}
	// Backward, so that where two credentials set one header the first stays.
	for _, u := range slices.Backward(p.uses) {
		if u.value == nil || u.withheld {
			continue
		}
		value, err := u.value.Get(ctx)
		if err != nil {
			return u.failure(err)
		}
		if err := memory.From(ctx).Take(ctx, memory.Header, u.growth(out, value.Reveal())); err != nil {
			return u.failure(err)
		}
		u.swap(out, value.Reveal())
		u.set(out, value.Reveal())
		if u.inBody == nil {
			continue
		}
		if err := u.swapInBody(ctx, out, value.Reveal()); err != nil {
			return u.failure(err)
		}
	}
	// Last, since a signature covers what the others changed.
	for _, u := range p.uses {
		if u.signed == nil || u.withheld {
			continue
		}
		if err := u.aws.sign(ctx, u.signed, out); err != nil {
			return u.failure(err)
		}
	}
	return nil
}

// removeForeign drops what Plan did not refuse: cookies, and the guest's filling
// of a fixed header or parameter that policy then withheld.
func (p *Plan) removeForeign(out *http.Request) {
	if p.guard() == nil {
		return
	}
	if _, swapped := p.sent["Cookie"]; !swapped {
		p.set.cookies.dropForeign(p.bound, out.Header)
	}
	for _, u := range p.uses {
		if !u.withheld {
			continue
		}
		if name := u.fixedHeader(); slices.ContainsFunc(out.Header[name], p.set.isForeignValue) {
			out.Header.Del(name)
			delete(p.sent, name)
		}
		if name := u.fixedParameter(); name != "" {
			out.URL.RawQuery, _ = carrier.EditParameter(out.URL.RawQuery, name, func(string) (string, bool) { return "", true })
		}
	}
}

// growth returns the most that value can add to out. The guest chooses how many
// places there are to fill.
func (u use) growth(out *http.Request, value string) int64 {
	// Escaping can triple a value, and so can two swaps in base64.
	const perByte = 4
	places := count(u.inPath != nil)
	for _, name := range u.headers {
		places += len(out.Header[name])
	}
	if u.spec.Query != "" {
		for name := range carrier.Parameters(out.URL.RawQuery) {
			if name == u.spec.Query {
				places++
			}
		}
	}
	return int64(places) * int64(len(value)) * perByte
}

// swap replaces the placeholder where the plan found it.
func (u use) swap(out *http.Request, value string) {
	if u.inPath != nil {
		u.swapInPath(out.URL, value)
	}
	for _, name := range u.headers {
		for i, sent := range out.Header[name] {
			if login, ok := carrier.DecodeBasic(sent); ok && strings.Contains(login, u.placeholders[0]) {
				out.Header[name][i] = carrier.EncodeBasic(strings.Replace(login, u.placeholders[0], value, maxSwaps))
			} else {
				out.Header[name][i] = strings.Replace(sent, u.placeholders[0], value, maxSwaps)
			}
		}
	}
	if u.spec.Query != "" && u.spec.Env != "" {
		out.URL.RawQuery, _ = carrier.EditParameter(out.URL.RawQuery, u.spec.Query, func(old string) (string, bool) {
			return value, u.isPlaceholder(old)
		})
	}
}

// maxSwaps allows one value as both user name and password, but keeps a header
// of placeholders from growing by the size of the secret for each.
const maxSwaps = 2

// set fills the fixed header or parameter.
func (u use) set(out *http.Request, value string) {
	if name := u.fixedParameter(); name != "" {
		out.URL.RawQuery = carrier.SetParameter(out.URL.RawQuery, name, value)
	}
	if name := u.fixedHeader(); name != "" && !u.yields {
		out.Header.Set(name, u.headerValue(out, value))
	}
}

func (c *credential) headerValue(out *http.Request, value string) string {
	switch s := c.spec; {
	case s.Scheme != "":
		return s.Scheme + " " + value
	case s.Header != "" && (s.OAuth2 == nil && s.GitHubApp == nil || c.fixedHeader() != "Authorization"):
		return value
	case s.Basic != nil && s.Basic.Username == "":
		return carrier.EncodeBasic(value + ":" + s.Basic.Password)
	case s.Basic != nil:
		return carrier.EncodeBasic(s.Basic.Username + ":" + value)
	case s.GitHubApp != nil && gitPath.MatchString(out.URL.Path):
		return carrier.EncodeBasic(tokenUsername + ":" + value)
	}
	return "Bearer " + value
}
