package model

import (
	"net/http"
	"path"
	"strings"
)

// A certainty is how much a path alone says that a request asks for inference.
type certainty int

const (
	notModel certainty = iota
	// possible paths end like a model API's, as those of many other APIs do.
	possible
	// likely paths are a provider's own, which a few other APIs have too.
	likely
	// certain paths belong to model APIs alone.
	certain
)

// An endpoint matches the paths that have a part somewhere, and a suffix.
type endpoint struct {
	part, suffix string
	certainty    certainty
}

// The first match counts.
var callEndpoints = []endpoint{
	{suffix: "/v1/messages", certainty: likely},
	{suffix: "/chat/completions", certainty: certain},
	{suffix: "/responses/compact", certainty: certain},
	{suffix: "/v1/responses", certainty: likely},
	{suffix: "/codex/responses", certainty: likely},
	{suffix: "/v1/completions", certainty: likely},
	{suffix: "/v1/embeddings", certainty: likely},
	{suffix: "/v1/messages/batches", certainty: certain},

	// Azure.
	{part: "/openai/", suffix: "/responses", certainty: likely},
	{part: "/openai/", suffix: "/completions", certainty: likely},
	{part: "/openai/", suffix: "/embeddings", certainty: likely},

	// Gemini, also as a stream, a batch or gRPC, and other models on Vertex AI.
	{suffix: geminiSuffix, certainty: certain},
	{suffix: "embedcontent", certainty: certain},
	{suffix: "embedcontents", certainty: certain},
	{suffix: "/v1beta/interactions", certainty: likely},
	{suffix: "/count-tokens:rawpredict", certainty: notModel},
	{part: "/publishers/", suffix: "rawpredict", certainty: certain},

	// Bedrock.
	{part: "/model/", suffix: "/invoke", certainty: likely},
	{part: "/model/", suffix: "/invoke-with-response-stream", certainty: certain},
	{part: "/model/", suffix: "/converse", certainty: certain},
	{part: "/model/", suffix: "/converse-stream", certainty: certain},

	{suffix: "/messages", certainty: possible},
	{suffix: "/responses", certainty: possible},
	{suffix: "/completions", certainty: possible},
	{suffix: "/embeddings", certainty: possible},
	{suffix: "/interactions", certainty: possible},
}

var socketEndpoints = []endpoint{
	{suffix: "/v1/responses", certainty: likely},
	{suffix: "/codex/responses", certainty: likely},
	{part: "/openai/", suffix: "/responses", certainty: likely},
	{suffix: "bidi" + geminiSuffix, certainty: certain},
	{suffix: "bidi" + geminiSuffix + "constrained", certainty: certain},
	{suffix: "/responses", certainty: possible},
	{suffix: "/realtime", certainty: possible},
}

const geminiSuffix = "generatecontent"

// IsCall reports whether a request may be one for inference. The path is decoded, and has no query.
func IsCall(method, path string) bool {
	if strings.EqualFold(method, http.MethodPost) {
		return classify(callEndpoints, path) != notModel
	}
	// Google's servers let a header or a parameter replace the method.
	return method != http.MethodOptions && strings.Contains(path, ":") && strings.HasSuffix(normalize(path), geminiSuffix)
}

// IsSocket reports whether a WebSocket at this path may carry calls for inference.
func IsSocket(path string) bool { return classify(socketEndpoints, path) != notModel }

func classify(endpoints []endpoint, path string) certainty {
	path = normalize(path)
	for _, e := range endpoints {
		if strings.HasSuffix(path, e.suffix) && strings.Contains(path, e.part) {
			return e.certainty
		}
	}
	return notModel
}

// normalize drops the differences that a lenient server ignores.
func normalize(raw string) string {
	if !strings.Contains(raw, ";") {
		return strings.ToLower(path.Clean(raw))
	}
	var bare strings.Builder
	for segment := range strings.SplitSeq(raw, "/") {
		name, _, _ := strings.Cut(segment, ";")
		bare.WriteString("/" + name)
	}
	return strings.ToLower(path.Clean(bare.String()))
}
