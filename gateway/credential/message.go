package credential

import (
	"bytes"
	"context"
	"net/http"
	"slices"
	"strings"

	"postern/gateway/credential/internal/carrier"
	"postern/gateway/internal/memory"
)

func isWebSocket(r *http.Request) bool { return r.Header["Sec-Websocket-Key"] != nil }

// SwapsMessages reports whether each message of the request's WebSocket must go through [Plan.AttachToMessage].
func (p *Plan) SwapsMessages() bool {
	return slices.ContainsFunc(p.uses, func(u use) bool { return u.inMessages && !u.withheld })
}

// AttachToMessage returns a WebSocket message as it goes to the host. What it
// adds counts toward the limit on memory of the sandbox that ctx belongs to.
func (p *Plan) AttachToMessage(ctx context.Context, message []byte) ([]byte, error) {
	for _, u := range p.uses {
		if !u.inMessages || u.withheld || len(message) > maxHeld || !bytes.Contains(message, u.core()) {
			continue
		}
		value, err := u.value.Get(ctx)
		if err == nil {
			err = memory.From(ctx).Take(ctx, memory.Work, rewriteCost*int64(len(message)+len(value.Reveal())))
		}
		if err != nil {
			return nil, u.failure(err)
		}
		message = u.swapInMessage(message, value.Reveal())
	}
	return message, nil
}

func (u use) swapInMessage(message []byte, value string) []byte {
	line := bytes.TrimRight(message, "\r\n")
	for _, place := range u.spec.PlaceholderMessages {
		before, after, isPattern := strings.Cut(place, carrier.KeyMark)
		if isPattern && string(line) == before+u.placeholders[0]+after {
			return append([]byte(before+value+after), message[len(line):]...)
		}
	}
	fields := slices.DeleteFunc(slices.Clone(u.spec.PlaceholderMessages), func(place string) bool { return strings.Contains(place, carrier.KeyMark) })
	if swapped, ok := carrier.SwapInJSON(message, fields, u.placeholders[0], value); ok {
		return swapped
	}
	return message
}
