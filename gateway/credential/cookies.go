package credential

import (
	"crypto/sha256"
	"net/http"
	"slices"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"
)

// maxCookies keeps a sandbox's digests of cookies under 1 MiB.
const maxCookies = 4096

// issuedCookies remembers the cookies that bound hosts gave to this sandbox.
// Any other may be the session of someone else's account. Refusing all cookies
// would break every client with a jar, since CDNs set them on API responses.
type issuedCookies struct {
	issued *lru.Cache[[sha256.Size]byte, struct{}]
}

func newIssuedCookies() issuedCookies {
	issued, _ := lru.New[[sha256.Size]byte, struct{}](maxCookies) // It fails only for a size below 1.
	return issuedCookies{issued}
}

func cookieKey(c *credential, pair string) [sha256.Size]byte {
	name, value, _ := strings.Cut(pair, "=")
	return sha256.Sum256([]byte(c.name + "\n" + strings.TrimSpace(name) + "=" + strings.Trim(value, "\" \t")))
}

func (l issuedCookies) record(bound []*credential, response http.Header) {
	for _, line := range response["Set-Cookie"] {
		pair, _, _ := strings.Cut(line, ";")
		for _, c := range bound {
			l.issued.Add(cookieKey(c, pair), struct{}{})
		}
	}
}

// dropForeign removes the cookies that the hosts of bound did not set.
func (l issuedCookies) dropForeign(bound []*credential, request http.Header) {
	isForeign := func(pair string) bool {
		return !slices.ContainsFunc(bound, func(c *credential) bool {
			_, ok := l.issued.Get(cookieKey(c, pair))
			return ok
		})
	}
	lines := request["Cookie"]
	delete(request, "Cookie")
	for _, line := range lines {
		var kept strings.Builder
		for pair := range strings.SplitSeq(line, ";") {
			if !isForeign(pair) {
				kept.WriteString(";" + pair)
			}
		}
		if kept.Len() > 0 {
			request.Add("Cookie", strings.TrimSpace(kept.String()[1:]))
		}
	}
}
