package router

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"

	"postern/internal/fleet"
)

// send makes one request to one server. Its error is a refusal only if the call is sure not to have happened, or does no harm twice.
func (c *call) send(s *server) (*http.Response, error) {
	out := c.Clone(c.Context())
	body := c.offerBody(out)
	response, err := s.link.roundTrip(out)
	if err != nil {
		return nil, c.explainFailure(s, body, err)
	}
	// No guest can set these headers, so a guest's own 421 or 404 is an answer like any other.
	isRefused := response.Header.Get(fleet.OwnerHeader) != "" || response.Header.Get(fleet.ElsewhereHeader) != ""
	if isRefused || response.Header.Get(fleet.MissingHeader) != "" {
		c.isSpent = c.stream != nil && !body.withdraw()
	}
	if !isRefused {
		return response, nil
	}
	refused := readRefusal(response)
	if c.isSpent {
		return nil, problem{http.StatusServiceUnavailable, "the sandbox moved after the call's body had begun: send it again"}
	}
	c.rt.metrics.retries.Inc()
	return nil, refused
}

func (c *call) explainFailure(s *server, body *offer, err error) error {
	if c.Context().Err() != nil {
		return c.Context().Err()
	}
	isUnsent := body.withdraw()
	// A server acts on a call only once it has the body. What listens at a guest's port may act on the headers alone.
	isHarmless := isUnsent || c.stream == nil && (c.Method == http.MethodGet || c.kind == sandboxKind && c.Method == http.MethodDelete)
	if errors.As(err, new(unconnected)) || isHarmless && c.kind != portKind {
		c.rt.metrics.retries.Inc()
		return outOfReach(s.Name)
	}
	return problem{http.StatusBadGateway, fmt.Sprintf("the server %s did not answer, and may or may not have carried out the call", s.Name)}
}

// inTurn returns the first answer that is no refusal.
func (c *call) inTurn(servers []*server) (*http.Response, error) {
	return c.eachInTurn(servers, c.send)
}

func (c *call) eachInTurn(servers []*server, send func(*server) (*http.Response, error)) (*http.Response, error) {
	var all refusal
	for i, s := range servers {
		if i > 0 {
			if err := c.beginDetour(); err != nil {
				return nil, err
			}
		}
		response, err := send(s)
		refused, ok := errors.AsType[refusal](err)
		if !ok || refused.owner != "" {
			return response, err
		}
		all = all.join(refused)
	}
	return nil, cmp.Or(all, errNoServer)
}

// sendIfKnown takes 404 for a refusal, on a route where another server may have what this one lacks.
func (c *call) sendIfKnown(s *server) (*http.Response, error) {
	response, err := c.send(s)
	if err == nil && response.StatusCode == http.StatusNotFound {
		return nil, readRefusal(response)
	}
	return response, err
}

// get returns a call of the router's own, in the name of the same caller.
func (c *call) get(path string) *call {
	other := &call{Request: c.Clone(c.Context()), rt: c.rt, kind: c.kind, key: c.key, keyName: c.keyName}
	other.Method = http.MethodGet
	other.URL.Path, other.URL.RawPath, other.URL.RawQuery = path, "", ""
	return other
}
