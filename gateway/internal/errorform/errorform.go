// Package errorform puts a refusal in the form in which a client's own protocol reports errors,
// since many clients show nothing of any other body.
package errorform

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	"postern/gateway/internal/model"
)

const jsonType = "application/json"

// An Answer is a refusal as it is sent.
type Answer struct {
	Status      int
	ContentType string
	Body        []byte
}

// A Refusal is what an answer says.
type Refusal struct {
	// Message is one line, and may hold a guest's text.
	Message string
	// Record is the decision's ID, and Help the URL that explains the way out.
	Record, Help string
	// RequestBody returns nil if the body cannot be had cheaply. Only MCP calls it.
	RequestBody func() []byte
}

// A Form writes a refusal for one protocol.
type Form func(Refusal) Answer

// Of tells the protocol from a request's head alone, so any host will do. It returns nil if plain text serves best.
func Of(r *http.Request) Form {
	has := func(name string) bool { return r.Header[name] != nil }
	accept := strings.ToLower(strings.Join(r.Header["Accept"], ","))
	accepts := func(kind string) bool { return strings.Contains(accept, kind) }
	agent := strings.ToLower(r.UserAgent())
	isAgent := func(names ...string) bool {
		return slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(agent, name) })
	}
	switch {
	case isAWS(r):
		return awsForm(r)
	case has("Anthropic-Version"):
		return anthropic
	case has("X-Goog-Api-Key"), has("X-Goog-Api-Client"):
		return google
	case isAgent("openai/", "asyncopenai/", "azureopenai/", "asyncazureopenai/"), has("Authorization") && model.IsCall(r.Method, r.URL.Path):
		return openAI
	case has("Mcp-Protocol-Version"), has("Mcp-Session-Id"), r.Method == http.MethodPost && accepts(jsonType) && accepts("text/event-stream"):
		return mcp
	case accepts("application/vnd.git-lfs"):
		return gitLFS
	case accepts("application/vnd.github"), has("X-Github-Api-Version"), isAgent("github cli", "go-gh", "octokit", "pygithub"):
		return gitHub
	case isAgent("npm/", "pnpm/", "yarn/"):
		return npm
	case r.URL.Path == "/v2/", accepts("application/vnd.oci."), accepts("application/vnd.docker."),
		isAgent("docker/", "containerd/", "containers/", "buildkit/", "skopeo/", "oras/", "crane/", "go-containerregistry"):
		return oci
	}
	return nil
}

type object = map[string]any

func forbidden(contentType string, body object) Answer {
	encoded, _ := json.Marshal(body) // It holds only strings, numbers and checked JSON.
	return Answer{http.StatusForbidden, contentType, append(encoded, '\n')}
}

func anthropic(r Refusal) Answer {
	return forbidden(jsonType, object{"type": "error", "error": object{"type": "permission_error", "message": r.Message}})
}

func google(r Refusal) Answer {
	return forbidden(jsonType, object{"error": object{"code": http.StatusForbidden, "status": "PERMISSION_DENIED", "message": r.Message}})
}

func openAIError(r Refusal) object {
	return object{"type": "invalid_request_error", "code": "postern_refused", "param": nil, "message": r.Message}
}

func openAI(r Refusal) Answer { return forbidden(jsonType, object{"error": openAIError(r)}) }

// OpenAIEvent is the message that reports an error on a WebSocket of the Responses or Realtime API.
func OpenAIEvent(r Refusal) []byte {
	return forbidden(jsonType, object{"type": "error", "status": http.StatusForbidden, "event_id": r.Record, "error": openAIError(r)}).Body
}

func gitLFS(r Refusal) Answer {
	return forbidden("application/vnd.git-lfs+json", object{"message": r.Message, "documentation_url": r.Help, "request_id": r.Record})
}

// gitHub serves GraphQL too, where GitHub also answers so when it runs no part of a query.
func gitHub(r Refusal) Answer {
	return forbidden(jsonType, object{"message": r.Message, "documentation_url": r.Help, "status": "403"})
}

func npm(r Refusal) Answer { return forbidden(jsonType, object{"error": r.Message}) }

func oci(r Refusal) Answer {
	return forbidden(jsonType, object{"errors": []object{{"code": "DENIED", "message": r.Message}}})
}
