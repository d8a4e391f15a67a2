package credential

import (
	"net/http"
	"slices"

	"postern/gateway/credential/internal/scrub"
)

// Scrub masks the secrets bound to the target in the headers, body and trailers
// of resp, whether or not this request carried them. It may replace the body,
// and wait for a small one that is compressed or hands out keys. After an error, the caller closes the
// body and passes nothing on. For other hosts it does nothing.
func (p *Plan) Scrub(resp *http.Response) (err error) {
	if len(p.bound) == 0 {
		return nil
	}
	if resp.StatusCode == http.StatusUnauthorized {
		p.expire()
	}
	if p.scrubsBodies() {
		err = p.scrubber().Response(resp)
	} else {
		p.scrubber().Envelope(resp)
	}
	p.set.cookies.record(p.bound, resp.Header)
	if err != nil {
		return err
	}
	return p.learnKeys(resp)
}

// ScrubHeader masks the header of an interim response.
func (p *Plan) ScrubHeader(header http.Header) { p.scrubber().Header(header) }

// scrubber looks only for the target's own secrets. What is held back tells a
// guest something of them, and no host should be an oracle for another's.
func (p *Plan) scrubber() (s scrub.Scrubber) {
	for _, c := range p.bound {
		s = append(s, &c.echoes)
	}
	return s
}

func (p *Plan) scrubsBodies() bool {
	return slices.ContainsFunc(p.bound, func(c *credential) bool { return c.certificate == nil && !c.spec.AllowEchoes })
}

// expire has a rejected token fetched again: it may have been revoked early.
func (p *Plan) expire() {
	for _, u := range p.uses {
		if u.withheld {
			continue
		}
		for _, cache := range u.caches {
			cache.Expire()
		}
	}
}
