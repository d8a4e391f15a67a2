package credential

import (
	"net/http"
	"strings"

	"postern/gateway/credential/internal/carrier"
	"postern/gateway/credential/internal/scrub"
)

// shortestMask is what the shortest secret that is scrubbed becomes.
var shortestMask = strings.Repeat(string(scrub.Mask), 4)

// withEchoRestored returns r, or a copy in whose Authorization header c's
// placeholder stands for a masked secret. Some LFS servers hand out the very
// login that they were sent, and the client then sends its masked form.
func (c *credential) withEchoRestored(r *http.Request) *http.Request {
	values := r.Header["Authorization"]
	if c.spec.Env == "" || len(values) != 1 {
		return r
	}
	before, _, isEcho := strings.Cut(values[0], shortestMask)
	if !isEcho {
		return r
	}
	restored := before + c.placeholders[0]
	if user, isBasic := carrier.DecodeBasic(before); isBasic {
		restored = carrier.EncodeBasic(user + c.placeholders[0])
	}
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", restored)
	return r
}
