package gateway

import (
	"postern/audit"
	"postern/gateway/internal/decide"
	"postern/gateway/internal/parse"
	"postern/gateway/internal/relay"
	"postern/gateway/registry"
)

// findStandIn asks the registry gate for its own answer to a request that would be refused as
// unknown. What a deny rule or a guardrail has refused gets none.
func (g *Gateway) findStandIn(v decide.Verdict, refusal error) (*registry.StandIn, decide.Verdict) {
	if !v.LacksRule() && !registry.IsUnknownURL(refusal) {
		return nil, v
	}
	standIn, err := g.config.Registries.StandIn(v.Flow().Context(), v.Request.HTTP(), v.Request.Target().Origin)
	if err != nil {
		return nil, v.RefusedFor(err)
	}
	return standIn, v
}

func (g *Gateway) serveStandIn(client relay.Client, request *parse.Request, standIn *registry.StandIn) {
	verdict := decide.AllowOwn(request, standIn.Reason())
	verdict.By = audit.ByStandIn
	verdict = g.recorder.Decision(verdict)
	g.detector.Request(client.Writer, &verdict)
	if !verdict.Allows() {
		g.relay.Refuse(client.Writer, &verdict)
		return
	}
	status := standIn.Send(client.Writer)
	g.recorder.Write(&audit.Record{Kind: audit.KindResult, ID: verdict.ID, Status: status})
}
