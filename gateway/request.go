package gateway

import (
	"cmp"
	"context"
	"net/http"

	"postern/gateway/internal/decide"
	"postern/gateway/internal/parse"
	"postern/gateway/internal/record"
	"postern/gateway/internal/relay"
)

// serveRequest is everything that happens to a request.
func (g *Gateway) serveRequest(flow *decide.Flow, client relay.Client, r *http.Request, peer parse.Peer, crowded error) {
	request, refusal := g.parser.Locate(r, peer) // The address, the SNI and the authority must agree.
	request, refusal = g.parser.Parse(flow.Context(), request, cmp.Or(refusal, crowded),
		parse.AwaitRoom, // The sandbox's memory pays for all that follows.
	)
	if refusal == nil && request.Target().Host == HelpHost {
		g.serveHelp(client, &request)
		return
	}
	request, refusal = g.parser.Parse(flow.Context(), request, refusal,
		parse.ListReadings,    // Every way in which a server could read it.
		parse.PlanCredentials, // Which ones it would get, and which keys it brings.
		parse.CheckRegistry,   // A registry takes only its protocol's own reads, of versions that are old enough.
		parse.ResolveGitHub,   // The repository that an id or a signed URL belongs to.
		parse.ReadBody,        // Once, and only if the decision depends on it.
	)
	defer request.ReleaseBody()

	verdict := flow.AskPolicy(&request, refusal)        // The policy and the guardrails, about every reading.
	standIn, verdict := g.findStandIn(verdict, refusal) // A request to another mirror is pointed to the registry.
	if standIn != nil {
		g.serveStandIn(client, &request, standIn)
		return
	}
	verdict = g.grants.Hold(verdict, nil)      // If a rule asks, wait for someone to approve.
	verdict = g.shadow.Compare(verdict)        // A second policy, which changes nothing.
	verdict = decide.CheckCredentials(verdict) // Refuse foreign keys, and settle what is attached.
	verdict = g.judge.CheckAddress(verdict)    // Look the name up, and refuse internal addresses.

	permit, recorded := g.recorder.Commit(verdict) // No record, no permit.
	g.judge.Mark(recorded)                         // Its marks bind all other traffic from now on.
	g.detector.Request(client.Writer, recorded)    // Canaries, and placeholders that went astray.
	if permit == nil {
		g.relay.Refuse(client.Writer, recorded)
		return
	}
	g.relay.Forward(permit, client, // Add credentials, send, count, and record the result.
		relay.DropRouting,   // Headers of one hop, and offers of another way.
		relay.CheckRegistry, // Downloads must match the lockfile, and newer versions leave the metadata.
		relay.ScrubSecrets,  // An echo of a secret is masked.
		relay.LearnGitHub,   // The ids and signed URLs in an answer are known before the guest has them.
	)
}

// judgeMessage is what happens to a WebSocket message, if the rules can tell it from its upgrade.
func (g *Gateway) judgeMessage(ctx context.Context, upgrade *decide.Verdict, payload []byte, unread error) (*record.Permit, *decide.Verdict) {
	flow := g.judge.NewMessage(ctx, upgrade)
	message, refusal := g.parser.Message(ctx, upgrade.Request, upgrade.ID, payload, unread)
	verdict := flow.AskPolicy(&message, refusal)
	verdict = g.grants.Hold(verdict, payload)
	verdict = g.shadow.CompareMessage(verdict, upgrade, payload)
	verdict = decide.KeepCredentials(verdict, upgrade.Credentials)
	permit, recorded := g.recorder.Commit(verdict)
	g.judge.Mark(recorded)
	return permit, recorded
}
