package credential

import (
	"bytes"
	"context"
	"net/http"
	"strings"

	"postern/gateway/credential/internal/carrier"
	"postern/gateway/internal/leased"
	"postern/gateway/internal/memory"
)

// rewriteCost is for each byte of a body or message that is written anew. An escape takes up to six, and the copy is made twice.
const rewriteCost = 12

// A fieldSwap returns text with value at the first of fields that holds placeholder, or false.
type fieldSwap func(text []byte, fields []string, placeholder, value string) ([]byte, bool)

// swapFor returns the swap that suits the body of r, or nil.
func swapFor(r *http.Request) fieldSwap {
	switch name := mediaType(r.Header); {
	case r.ContentLength == 0:
		return nil
	case name == "application/x-www-form-urlencoded":
		return carrier.SwapInForm
	case name == "application/json" || strings.HasSuffix(name, "+json"):
		return carrier.SwapInJSON
	}
	return nil
}

// swapInBody leaves a body as it is unless a named field holds the placeholder.
func (u use) swapInBody(ctx context.Context, out *http.Request, value string) error {
	held := leased.NewBytes(ctx, memory.Body)
	body, isWhole, err := holdRequest(held, out, maxHeld)
	if !isWhole || !bytes.Contains(body, u.core()) {
		return err
	}
	if err := held.Take(rewriteCost * int64(len(body)+len(value))); err != nil {
		return err
	}
	if swapped, ok := u.inBody(body, u.spec.PlaceholderFields, u.placeholders[0], value); ok {
		out.Body = replay(swapped, true, out.Body)
		out.ContentLength = int64(len(swapped))
		out.TransferEncoding = nil
		out.Header.Del("Content-Length")
	}
	return nil
}

// core is the random end of the placeholder, which no escaping changes.
func (c *credential) core() []byte {
	const length = 32
	return []byte(c.placeholders[0][max(0, len(c.placeholders[0])-length):])
}
