package detect

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"postern/gateway/internal/decide"
	"postern/gateway/internal/plain"
	"postern/gateway/internal/record"
)

const (
	// A refused body is searched this far, and for this long.
	refusedBodyBytes = 64 << 10
	refusedBodyWait  = 200 * time.Millisecond
	// canaryOverlap is longer than any canary, so that none hides between two reads.
	canaryOverlap = 128
)

// Search raises an alert for each canary in text.
func (d *Detector) Search(about *decide.Verdict, text []byte) {
	for name, value := range d.Canaries {
		if bytes.Contains(text, []byte(value)) {
			host := about.Host()
			d.alertOnce(subject{alertCanary, name + " " + host}, about, fmt.Sprintf("the canary %s was sent to %s", name, plain.Shorten(host, maxHost)))
		}
	}
}

// Request raises an alert for each placeholder that went to a host which it is
// not bound to, and for each canary in the header or in a refused body.
func (d *Detector) Request(w http.ResponseWriter, v *decide.Verdict) {
	if plan := v.Request.Credentials(); plan != nil {
		for _, name := range plan.Strays() {
			d.alertOnce(subject{alertPlaceholder, name + " " + v.Host()}, v,
				fmt.Sprintf("the placeholder of %s was sent to %s, which it is not bound to", name, v.Readings[0].Origin))
		}
	}
	if len(d.Canaries) == 0 {
		return
	}
	r := v.Request.HTTP()
	text := fmt.Appendf(nil, "%s %s %s %v", v.Host(), r.URL.Path, r.URL.RawQuery, r.Header)
	if scheme, encoded, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Basic") {
		text, _ = base64.StdEncoding.AppendDecode(text, []byte(encoded))
	}
	d.Search(v, text)
	// Reading would ask a waiting client to send.
	if !v.Allows() && r.ContentLength != 0 && r.Header.Get("Expect") == "" {
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(refusedBodyWait))
		body, _ := v.Request.Body()
		finder := &Finder{detector: d, about: func() *decide.Verdict { return v }}
		_, _ = io.CopyBuffer(finder, io.LimitReader(body, refusedBodyBytes), make([]byte, 4<<10))
	}
}

// A Finder searches a stream for canaries.
type Finder struct {
	detector *Detector
	about    func() *decide.Verdict
	tail     []byte
}

// NewFinder returns one for what leaves under permit, or nil if there are no canaries.
func (d *Detector) NewFinder(permit *record.Permit) *Finder {
	if len(d.Canaries) == 0 {
		return nil
	}
	return &Finder{detector: d, about: permit.Verdict}
}

func (f *Finder) Write(p []byte) (int, error) {
	f.tail = append(f.tail, p[:min(len(p), canaryOverlap)]...)
	f.detector.Search(f.about(), f.tail)
	last := f.tail
	if len(p) > canaryOverlap {
		f.detector.Search(f.about(), p)
		last = p
	}
	f.tail = append(f.tail[:0], last[max(0, len(last)-canaryOverlap):]...)
	return len(p), nil
}
