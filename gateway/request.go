package gateway

import (
	"io"
	"net/http"

	"postern/audit"
	"postern/gateway/credential"
	"postern/gateway/registry"
	"postern/policy"
)

// An exchange is one HTTP request and its response.
type exchange struct {
	*flow
	request *http.Request
	conn    *guestConn

	// body is the request's, from its first byte, whatever policy has read.
	body      io.Reader
	holdsBody bool
	// notes go into the record of an allowed request.
	notes []string
	plan  *credential.Plan
	// pass is set for a request to a registry.
	pass *registry.Pass
	// gaveUp is the reason, if this request ends the task.
	gaveUp string
}

// serveHTTP is everything that happens to a request.
func (g *Gateway) serveHTTP(w http.ResponseWriter, r *http.Request) {
	c := r.Context().Value(connKey{}).(*guestConn)
	c.progress.unanswered.Store(false)
	if !g.begin() {
		panic(http.ErrAbortHandler)
	}
	defer g.work.Done()
	defer g.contain()
	if g.connect(w, r, c) {
		return
	}
	in, misdirected := locate(r, c)
	x := &exchange{flow: g.newFlow(policy.HTTP, in), request: r, conn: c, body: r.Body}
	if !g.requests.tryTake() {
		x.refuse(audit.ByLimit, limitReason("requests", int64(g.limits.Requests)))
	} else {
		defer g.requests.release()
		defer g.takeTurn()()
		if in.Host == HelpHost && misdirected == nil {
			x.serveHelp(w)
			return
		}
		x.examine(misdirected)
	}
	route, failure := x.route() // Look the name up, and refuse internal addresses.
	allowed := x.commit()       // No record, no request.
	x.reportMisplaced(w)
	if !allowed {
		x.sendRefusal(w)
		return
	}
	x.forward(w, route, failure) // Add credentials, send, scrub, record the result.
}

// examine leaves the ruling in x. Each step may refuse, which ends the list.
func (x *exchange) examine(misdirected error) {
	if misdirected != nil {
		// The address, the SNI and the authority must agree.
		x.refuseMisdirected(misdirected)
		return
	}
	defer x.releaseBody()
	for _, step := range []func() (goOn bool){
		x.read,             // List every way in which a server could read it.
		x.passRegistry,     // A registry takes only its protocol's own reads.
		x.readBody,         // Only if the decision depends on it.
		x.askPolicy,        // The policy and the guardrails, about every reading.
		x.checkCredentials, // Refuse foreign keys, and settle what is attached.
	} {
		if !step() {
			return
		}
	}
}
