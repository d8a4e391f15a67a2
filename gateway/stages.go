package gateway

import (
	"postern/gateway/internal/decide"
	"postern/gateway/internal/detect"
	"postern/gateway/internal/github"
	"postern/gateway/internal/help"
	"postern/gateway/internal/parse"
	"postern/gateway/internal/record"
	"postern/gateway/internal/relay"
	"postern/gateway/internal/rules"
	"postern/policy"
)

// connectStages makes the stages that request.go calls, and gives each what it needs of the others.
func (g *Gateway) connectStages() {
	c, masks := &g.config, parse.NewMasks(g.config.Credentials, g.config.Redact).Finding(g.config.Findings)
	g.recorder = &record.Recorder{
		Log: c.Log, LogBytes: g.limits.LogBytes, Credentials: c.Credentials, Masks: masks,
		OnNotice: c.Notice, OnDecision: g.noteDecision,
	}
	g.detector = &detect.Detector{Recorder: g.recorder, Canaries: c.Canaries, OnAlert: c.OnAlert}
	g.grants = &help.Grants{Sandbox: c.Sandbox.ID, Recorder: g.recorder, Timeout: c.AskTimeout, OnHold: g.onHold}
	g.judge = decide.NewJudge(decide.Config{
		Rules:   rules.New(withGuardrails(c.Policy, c.Guardrails), c.Sandbox),
		Observe: c.Observe, Network: g.network, Registries: c.Registries, Granted: g.grants.Covering, UseGrant: g.grants.Use,
		OnClosed: func(v decide.Verdict) { g.recorder.Decision(v) },
		MaxHosts: g.limits.Names, Used: c.State.Usage, UsedByHost: c.State.Hosts,
	})
	if c.State.Cut {
		g.judge.Cut()
	}
	g.parser = &parse.Parser{
		Credentials: c.Credentials, Registries: c.Registries, Masks: masks,
		BodyBytes: g.limits.BodyBytes, Complete: g.judge.Complete,
		GitHub: github.NewIndex(g.budget.NewLease(), c.State.GitHub),
	}
	g.grants.Parser = g.parser
	g.shadow = decide.NewShadow(c.Shadow, g.parser, c.Sandbox.Marks)
	g.relay = relay.New(relay.Config{
		Network: g.network, Roots: c.Upstream.Roots, Recorder: g.recorder, Detector: g.detector,
		Capture: c.Capture, CaptureBytes: g.limits.CaptureBytes, MessageBytes: g.limits.BodyBytes, Budget: g.budget,
		JudgeMessage: g.judgeMessage, RecoverPanic: g.recoverPanic,
	})
	g.desk = &help.Desk{Judge: g.judge, Recorder: g.recorder, Grants: g.grants, GiveUp: c.GiveUp}
}

// noteDecision follows each recorded verdict.
func (g *Gateway) noteDecision(v *decide.Verdict) {
	if !v.Allows() {
		g.judge.Count(v.Host(), policy.Counters{Denied: 1})
	}
	g.detector.Decision(v)
}
