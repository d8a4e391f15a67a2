package gateway

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"unicode"
)

func (x *exchange) sendRefusal(w http.ResponseWriter) {
	x.sendOwn(w, http.StatusForbidden, "Postern refused "+x.subject(), x.reasons)
}

// sendOwn answers in the gateway's own name, in plain text.
func (x *exchange) sendOwn(w http.ResponseWriter, status int, headline string, reasons []string) {
	var body strings.Builder
	fmt.Fprintln(&body, printable(x.gateway.config.Credentials.Redact(headline)))
	for _, reason := range reasons {
		fmt.Fprintln(&body, "reason:", printable(reason))
	}
	header := w.Header()
	if x.id != "" {
		fmt.Fprintln(&body, "record:", x.id)
		header.Set("Postern-Record", x.id)
	}
	fmt.Fprintln(&body, "help:", helpURL, "says what you may reach, and how to ask for more or give up")
	header.Set("Content-Type", "text/plain; charset=utf-8")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-store")
	header.Set("Content-Length", strconv.Itoa(body.Len()))
	if x.request.ProtoMajor == 1 && (x.request.ContentLength != 0 || x.readings[0].Upgrade != "" || x.request.Method == http.MethodConnect) ||
		x.request.Method == "PRI" {
		// What follows on this connection is not a request.
		header.Set("Connection", "close")
	}
	w.WriteHeader(status)
	_, _ = io.WriteString(w, body.String()) // The client may be gone.
}

// printable keeps a client that shows the body from driving a terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return unicode.ReplacementChar
	}, text)
}
