package facts

import (
	"slices"
	"strings"
)

const (
	anthropicAPI = "anthropic"
	openAIAPI    = "openai"
	geminiAPI    = "gemini"
)

// An endpoint is one format of a model call.
type endpoint struct {
	api  string
	body *shape
	// isNameless, if it is set, says which bodies need not name a model.
	isNameless func(body value) bool
}

func (e *endpoint) needsName(body value) bool { return e.isNameless == nil || !e.isNameless(body) }

// A route is what a path says about a model call.
type route struct {
	// endpoint is nil if the path is no model API's.
	endpoint *endpoint
	// name is set if the path names the model.
	name string
}

// routeOf goes by the end of a path, as loosely as any server might: proxies and
// clouds put their own segments before it.
func routeOf(segments []string) route {
	const longestRoute = 8
	var tail []string
	for _, segment := range slices.Backward(segments) {
		if segment != "" && len(tail) < longestRoute {
			tail = append(tail, segment)
		}
	}
	if len(tail) == 0 {
		return route{}
	}
	slices.Reverse(tail)
	endsIn := func(words ...string) bool {
		return len(tail) >= len(words) && slices.EqualFunc(tail[len(tail)-len(words):], words, func(segment, word string) bool {
			return fold(segment) == word
		})
	}
	switch {
	case endsIn("v1", "messages"), endsIn("v1", "messages", "count_tokens"):
		return route{endpoint: &anthropicMessages}
	case endsIn("invoke"), endsIn("invoke-with-response-stream"):
		return bedrockRoute(tail)
	case endsIn("chat", "completions"):
		return route{&openAIChat, azureDeployment(tail)}
	case endsIn("completions"):
		return route{&openAICompletions, azureDeployment(tail)}
	case endsIn("embeddings"):
		return route{&openAIEmbeddings, azureDeployment(tail)}
	case endsIn("responses"):
		return route{&openAIResponses, azureDeployment(tail)}
	case endsIn("responses", "compact"), endsIn("responses", "input_tokens"):
		return route{&openAIResponseInput, azureDeployment(tail)}
	}
	return googleRoute(tail)
}

// azureDeployment returns NAME of .../deployments/NAME/..., which Azure uses in place of the body's model.
func azureDeployment(tail []string) string {
	at := slices.IndexFunc(tail, func(segment string) bool { return fold(segment) == "deployments" })
	if at < 0 {
		return ""
	}
	return tail[at+1]
}

// bedrockRoute reads /model/NAME/invoke. NAME may be an ARN, with slashes.
func bedrockRoute(tail []string) route {
	at := slices.Index(tail, "model")
	if at < 0 {
		return route{}
	}
	name := strings.Join(tail[at+1:len(tail)-1], "/")
	if !strings.Contains(name, "anthropic.") {
		return route{}
	}
	return route{&anthropicMessages, name}
}

// googleRoute reads .../NAME:METHOD, for Gemini and for Anthropic's models on Vertex AI.
func googleRoute(tail []string) route {
	last := tail[len(tail)-1]
	colon := strings.LastIndexByte(last, ':')
	if colon < 0 {
		return route{}
	}
	name := last[:colon]
	switch fold(last[colon+1:]) {
	case "generatecontent", "streamgeneratecontent", "counttokens":
		return route{&geminiContent, name}
	case "embedcontent", "batchembedcontents":
		return route{&geminiEmbedding, name}
	case "rawpredict", "streamrawpredict":
		if !slices.Contains(tail, "anthropic") {
			break
		}
		if name == "count-tokens" {
			name = ""
		}
		return route{&anthropicMessages, name}
	}
	return route{}
}
