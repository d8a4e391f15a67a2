package gateway

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
)

const (
	// A refused body is searched this far, and for this long.
	refusedBodyBytes = 64 << 10
	refusedBodyWait  = 200 * time.Millisecond
	// canaryOverlap is longer than any canary, so that none hides between two reads.
	canaryOverlap = 128
)

func (g *Gateway) findCanaries(about *ruling, text []byte) {
	for name, value := range g.config.Canaries {
		if bytes.Contains(text, []byte(value)) {
			host := about.readings[0].Host
			g.alertOnce(alertCanary, name+" "+host, about, fmt.Sprintf("the canary %s was sent to %s", name, shorten(host, 300)))
		}
	}
}

// reportMisplaced raises an alert for each placeholder that went to a host
// which it is not bound to, and for each canary.
func (x *exchange) reportMisplaced(w http.ResponseWriter) {
	g, r := x.gateway, x.request
	if x.plan != nil {
		for _, name := range x.plan.Strays() {
			g.alertOnce(alertPlaceholder, name+" "+x.host(), &x.ruling,
				fmt.Sprintf("the placeholder of %s was sent to %s, which it is not bound to", name, x.readings[0].Origin))
		}
	}
	if len(g.config.Canaries) == 0 {
		return
	}
	text := fmt.Appendf(nil, "%s %s %s %v", x.host(), r.URL.Path, r.URL.RawQuery, r.Header)
	if scheme, encoded, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Basic") {
		text, _ = base64.StdEncoding.AppendDecode(text, []byte(encoded))
	}
	// Reading would ask a waiting client to send.
	if !x.allow && r.ContentLength != 0 && r.Header.Get("Expect") == "" {
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(refusedBodyWait))
		start, _ := io.ReadAll(io.LimitReader(x.body, refusedBodyBytes))
		text = append(text, start...)
	}
	g.findCanaries(&x.ruling, text)
}

// A canaryFinder searches a stream.
type canaryFinder struct {
	flow *flow
	tail []byte
}

func (c *canaryFinder) Write(p []byte) (int, error) {
	c.tail = append(c.tail, p...)
	c.flow.mu.Lock()
	about := c.flow.ruling
	c.flow.mu.Unlock()
	c.flow.gateway.findCanaries(&about, c.tail)
	c.tail = append(c.tail[:0], c.tail[max(0, len(c.tail)-canaryOverlap):]...)
	return len(p), nil
}
