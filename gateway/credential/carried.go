package credential

import (
	"context"
	"encoding/hex"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"postern/gateway/credential/internal/carrier"
	"postern/gateway/credential/internal/scrub"
	"postern/gateway/internal/memory"
	"postern/gateway/internal/reading"
)

const (
	// maxKeysInAnswer bounds the searches that one response can cause.
	maxKeysInAnswer = 2048
	// maxEscapings is how often a request's text may be percent-encoded.
	maxEscapings = 4
)

// carried is the text of a request, in which to look for a key that its answer hands out.
type carried struct {
	ctx context.Context
	// text is decoded and in lower case.
	text string
	// searchesLeft is 0 if the text could not be decoded to its end.
	searchesLeft int
}

// newCarried takes a request that has no secret in it yet. Otherwise a guest that can make
// a host hand out a guess would learn, from whether it then passes, if the secret holds it.
func newCarried(r *http.Request, body []string) *carried {
	if r == nil {
		return &carried{}
	}
	text := fmt.Sprint(r.Host, r.URL.EscapedPath(), "?", r.URL.RawQuery, r.Header, body)
	if login, ok := carrier.DecodeBasic(r.Header.Get("Authorization")); ok {
		text += login
	}
	for range maxEscapings + 1 {
		decoded := reading.Unescape(text)
		if decoded == text {
			return &carried{r.Context(), fold(text), maxKeysInAnswer}
		}
		text = decoded
	}
	return &carried{}
}

// fold gives one spelling to what differs only in case, in base64's two alphabets, or in a form's spaces.
func fold(text string) string { return folder.Replace(strings.ToLower(text)) }

var (
	folder = strings.NewReplacer("+", "-", " ", "-", "/", "_")
	// keyPart matches what is long enough to be a key within a value, such as "token=KEY, realm=x".
	keyPart = regexp.MustCompile(`[\w.~+/-]{16,}`)
)

// mayHold reports whether the request held the key in value: plain, escaped, in
// base64 or in hex. It also says so of what it cannot search for.
func (c *carried) mayHold(value string) bool {
	if login, ok := carrier.DecodeBasic(value); ok {
		_, password, _ := strings.Cut(login, ":")
		if c.holds(password) {
			return true
		}
	}
	afterScheme := value[strings.IndexByte(value, ' ')+1:]
	return c.holds(afterScheme) || slices.ContainsFunc(keyPart.FindAllString(afterScheme, -1), func(part string) bool {
		return part != afterScheme && c.holds(part)
	})
}

func (c *carried) holds(key string) bool {
	if c.searchesLeft == 0 {
		return true
	}
	c.searchesLeft--
	forms := append(scrub.Base64Cores(key), reading.Unescape(key), hex.EncodeToString([]byte(key)))
	memory.From(c.ctx).PaceBytes(c.ctx, int64(len(forms)*len(c.text)))
	return slices.ContainsFunc(forms, func(form string) bool { return strings.Contains(c.text, fold(form)) })
}
