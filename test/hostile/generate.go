package hostile

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
)

type generator struct{ *rand.Rand }

func pick[V any](g generator, values ...V) V { return values[g.IntN(len(values))] }

func (g generator) flip() bool { return g.IntN(2) == 0 }

// kinds each make a load, and choose a setup under which it costs most.
var kinds = []func(generator) (Setup, load){
	generator.paths, generator.queries, generator.headers, generator.unfinishedHeads, generator.pipelines,
	generator.frames, generator.hellos, generator.tunnels, generator.dnsOverTCP, generator.dnsOverUDP,
	generator.slowBodies, generator.codedRequests, generator.codedResponses, generator.unreadResponses, generator.responseHeaders,
	generator.json, generator.mcp, generator.graphQL, generator.git, generator.modelCalls, generator.modelAnswers,
	generator.messages, generator.incomingMessages, generator.helpCalls,
	generator.forms, generator.secrets, generator.nestedGraphQL,
}

// Kinds is how many seeds in a row it takes to meet every kind of load, and one mixture of them.
func Kinds() int { return len(kinds) + 1 }

// Generate returns the same case for the same seed.
func Generate(seed int) Case {
	g := generator{rand.New(rand.NewPCG(uint64(seed), 0))}
	c := Case{Name: seedPrefix + strconv.Itoa(seed)}
	if kind := seed % Kinds(); kind < len(kinds) {
		setup, l := kinds[kind](g)
		c.Setup = setup
		c.loads = []load{l}
		return c
	}
	for range 4 {
		_, l := pick(g, kinds...)(g)
		c.loads = append(c.loads, l)
	}
	c.Setup = pick(g, Watched, ReadsJSON, Budgeted)
	return c
}

func (g generator) anySetup() Setup { return pick(g, Setups...) }

// forwardingSetup allows any request with no look at its body.
func (g generator) forwardingSetup() Setup { return pick(g, Allowed, Watched) }

// spread divides so many requests among connections, over either version of HTTP on either hop.
func (g generator) spread(count int) requests {
	r := requests{host: pick(g, http1Host, http2Host), target: "/", connections: min(count, 1000)}
	switch g.IntN(5) {
	case 0:
		r.host = plainHost
	case 1, 2:
		r.streams = min(count, pick(g, 2, 20, 250))
		r.connections = min(count/r.streams, 1000)
	}
	return r
}

func (g generator) waiting() answer { return answer{Kind: pick(g, stall, readAndWait)} }

func (g generator) codings() string {
	return pick(g, "gzip", "deflate", "br", "br", "zstd", "zstd", "br,br", "zstd,gzip")
}

func (g generator) paths() (Setup, load) {
	r := g.spread(pick(g, 300, 2000))
	size := pick(g, 500, 7*kib, 60*kib)
	r.target = pick(g, ambiguousPath(size/2), "/"+strings.Repeat("%ff", size/3)+ambiguousPath(0), strings.Repeat("/;", size/2))
	r.answer = g.waiting()
	return g.anySetup(), r
}

func (g generator) queries() (Setup, load) {
	r := g.spread(pick(g, 300, 2000))
	r.target = string(numbered(pick(g, "/?", ambiguousPath(1)+"?"), pick(g, "#&", "a=#&", "#=%01;", "_method=#&"), "z")(pick(g, 7*kib, 60*kib)))
	r.answer = g.waiting()
	return g.anySetup(), r
}

// headerShape fills most of the 64 KiB that a header may have.
func (g generator) headerShape() (count, size int) {
	count = pick(g, 1, 90, 1400, 6000)
	return count, max(60_000/count-42, 0)
}

func (g generator) headers() (Setup, load) {
	r := g.spread(2000)
	r.headers, r.headerSize = g.headerShape()
	r.answer = g.waiting()
	return pick(g, Allowed, Watched, Budgeted), r
}

func (g generator) unfinishedHeads() (Setup, load) {
	count, size := g.headerShape()
	return g.anySetup(), raw{
		what: "an unfinished header of " + strconv.Itoa(count) + " lines", connections: 1000, to: web(pick(g, http1Host, plainHost), "http/1.1"),
		content: func() []byte { return unfinishedHead(count, size) }, times: 1,
	}
}

func (g generator) pipelines() (Setup, load) {
	r := requests{host: pick(g, http1Host, plainHost), target: pick(g, "/", ambiguousPath(10))}
	return g.anySetup(), raw{
		what: "pipelined requests for " + r.target, connections: pick(g, 10, 500), to: web(r.host, "http/1.1"), content: r.http1Bytes, times: 1000,
	}
}

func (g generator) frames() (Setup, load) {
	name := pick(g, slices.Sorted(maps.Keys(frameFloods))...)
	return g.forwardingSetup(), raw{
		what: name, connections: pick(g, 100, 500), to: web(http2Host, "h2"), content: func() []byte { return frameFlood(name) }, times: 1,
	}
}

func (g generator) hellos() (Setup, load) {
	size, record := pick(g, 16*kib, 64*kib, 250*kib), pick(g, 64, 16*kib)
	return g.anySetup(), raw{
		what: "an unfinished TLS hello of " + strconv.Itoa(size) + " bytes", connections: 1200, to: web(http1Host, ""),
		content: func() []byte { return unfinishedHello(size, record) }, times: 1,
	}
}

func (g generator) tunnels() (Setup, load) {
	return g.forwardingSetup(), raw{
		what: "a tunnel that neither end reads", connections: pick(g, 200, 400), to: endpoint{network: "tcp", address: tunnelHost + ":" + tunnelPort},
		content: func() []byte { return filler }, times: 16,
	}
}

func (g generator) dnsOverTCP() (Setup, load) {
	padding := pick(g, 0, 60*kib)
	return g.anySetup(), raw{
		what: "DNS queries padded by " + strconv.Itoa(padding) + " bytes", connections: 1000, to: endpoint{network: "tcp", address: resolverAddress},
		content: func() []byte { return queriesOverTCP(200*kib/(padding+kib), padding) }, times: 1,
	}
}

func (g generator) dnsOverUDP() (Setup, load) {
	return g.anySetup(), datagrams{count: 20_000, padding: pick(g, 0, 1000)}
}

func (g generator) slowBodies() (Setup, load) {
	r := g.spread(pick(g, 100, 1000))
	r.body = body{shape: "one string", size: pick(g, 10, 100*kib, 4*mib), unfinished: true}
	r.chunk = pick(g, 0, 16)
	r.answer = g.waiting()
	return pick(g, Allowed, Watched, ReadsJSON, ReadsMCP), r
}

// expandingBody is small, and either fills a decoder's window and stays open, or opens to far more than any limit.
func (g generator) expandingBody() body {
	if g.IntN(3) == 0 {
		return body{shape: "spaces", size: 100 * mib, codings: g.codings()}
	}
	return body{shape: "spaces", size: 16 * mib, codings: g.codings(), unfinished: true}
}

func (g generator) codedRequests() (Setup, load) {
	r := g.spread(pick(g, 250, 1000))
	r.body = g.expandingBody()
	r.answer = g.waiting()
	return pick(g, Allowed, Watched, ReadsJSON), r
}

func (g generator) codedResponses() (Setup, load) {
	r := g.spread(pick(g, 250, 1000))
	r.answer = answer{Kind: sendBody, Body: g.expandingBody().String()}
	r.unread = g.flip()
	return g.forwardingSetup(), r
}

func (g generator) unreadResponses() (Setup, load) {
	r := g.spread(pick(g, 200, 400))
	r.answer = answer{Kind: download}
	r.unread = true
	return pick(g, Allowed, Watched, Budgeted), r
}

func (g generator) responseHeaders() (Setup, load) {
	r := g.spread(400)
	r.answer = answer{Kind: pick(g, manyHeaders, longHeader)}
	r.unread = true
	return g.forwardingSetup(), r
}

// judged sends a few large bodies or many smaller ones.
func (g generator) judged(target string, shapes ...string) requests {
	size := pick(g, 100*kib, mib, 6*mib, 30*mib)
	r := g.spread(min(400*mib/size, 1000))
	r.target = target
	r.body = body{shape: pick(g, shapes...), size: size}
	if g.flip() {
		r.body.codings = g.codings()
	}
	r.answer = g.waiting()
	return r
}

var (
	jsonShapes    = []string{"objects", "items", "numbers", "keys", "one key", "one string", "one number", "escapes", "deep arrays", "nested arrays"}
	mcpShapes     = []string{"mcp batch", "mcp arguments", "mcp name", "mcp large members"}
	graphQLShapes = []string{"graphql fields", "graphql comment", "graphql nesting", "graphql batch", "graphql variables", "graphql fragments"}
	modelShapes   = []string{"conversation", "model messages", "model tools", "model kinds", "model urls", "model name", "keys"}
	answerShapes  = []string{"answer blocks", "answer line", "answer tools"}
)

func (g generator) json() (Setup, load) {
	return ReadsJSON, g.judged(pick(g, "/", ambiguousPath(1)), jsonShapes...)
}

func (g generator) mcp() (Setup, load) {
	return ReadsMCP, g.judged(pick(g, "/mcp", ambiguousPath(1)), mcpShapes...)
}

func (g generator) graphQL() (Setup, load) {
	return ReadsGraphQL, g.judged("/graphql", graphQLShapes...)
}

func (g generator) nestedGraphQL() (Setup, load) {
	return ReadsNested, g.judged("/graphql", "graphql nested", "graphql nested", "graphql variables", "graphql fragments")
}

func (g generator) forms() (Setup, load) {
	r := g.judged(pick(g, "/", ambiguousPath(1)), "form pairs", "form value", "form parts")
	r.body.codings = ""
	return ReadsForms, r
}

func (g generator) secrets() (Setup, load) {
	if g.flip() {
		return ReadsFindings, g.judged("/json", "many secrets")
	}
	return ReadsFindings, g.judged("/", "near secrets", "encoded starts", "archive", "archive starts")
}

func (g generator) git() (Setup, load) {
	return ReadsGit, g.judged("/site.git/git-receive-pack", "git refs")
}

func (g generator) modelCalls() (Setup, load) {
	return Budgeted, g.judged(pick(g, modelPath, "/v1/chat/completions"), modelShapes...)
}

func (g generator) modelAnswers() (Setup, load) {
	r := g.spread(pick(g, 20, 200))
	r.target = modelPath
	r.body = body{shape: "model name", size: 10}
	sent := body{shape: pick(g, answerShapes...), size: pick(g, 4*mib, 30*mib), codings: pick(g, "", g.codings()), unfinished: g.flip()}
	r.answer = answer{Kind: sendBody, Body: sent.String()}
	return pick(g, Allowed, Budgeted), r
}

func (g generator) messages() (Setup, load) {
	size := pick(g, 100, 100*kib, 4*mib, 30*mib)
	s := webSockets{
		connections: min(600*mib/size, 500), target: "/v1/responses", fragment: max(pick(g, 1, 4*kib, size), size/100_000),
		message: body{shape: pick(g, slices.Concat(jsonShapes, mcpShapes, modelShapes)...), size: size, unfinished: g.flip()},
		answer:  g.waiting(), messages: 1,
	}
	if !s.message.unfinished {
		s.messages = max(100*kib/size, 3)
	}
	return pick(g, Watched, ReadsJSON, ReadsMCP, Budgeted), s
}

func (g generator) incomingMessages() (Setup, load) {
	sent := body{shape: pick(g, "answer blocks", "one string"), size: pick(g, 4*mib, 30*mib), unfinished: g.flip()}
	return g.forwardingSetup(), webSockets{
		connections: pick(g, 40, 200), target: "/v1/responses", answer: answer{Kind: sendMessages, Body: sent.String()}, unread: g.flip(),
	}
}

// helpCalls asks for access with bodies that never end.
func (g generator) helpCalls() (Setup, load) {
	r := requests{host: helpHost, target: "/request-access", body: body{shape: pick(g, "keys", "one string"), size: pick(g, 60*kib, mib), unfinished: true}}
	return g.anySetup(), raw{
		what: "an unfinished request for access, " + r.body.String(), connections: 1000, to: endpoint{network: "tcp", address: helpHost + ":80"},
		content: r.http1Bytes, times: 1,
	}
}
