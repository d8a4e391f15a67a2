package errorform

import (
	"encoding/json"
	"net/http"
	"unicode/utf8"
)

const (
	// refusedCode is outside the range that JSON-RPC and MCP keep for themselves.
	refusedCode = http.StatusForbidden
	maxIDBytes  = 256
)

// mcp answers a request with status 200, as a server does. At a 403, some SDKs drop the body and the
// session, and others start to log in. What has no id can be refused only by its status.
func mcp(r Refusal) Answer {
	id := requestID(r.RequestBody())
	answer := forbidden(jsonType, object{"jsonrpc": "2.0", "id": id, "error": object{"code": refusedCode, "message": r.Message}})
	if id != nil {
		answer.Status = http.StatusOK
	}
	return answer
}

// requestID returns nil unless body is one JSON-RPC request, with a short string or number as its id.
func requestID(body []byte) json.RawMessage {
	var request struct {
		Version string          `json:"jsonrpc"`
		Method  string          `json:"method"`
		ID      json.RawMessage `json:"id"`
	}
	err := json.Unmarshal(body, &request)
	if err != nil || request.Version != "2.0" || request.Method == "" {
		return nil
	}
	id := request.ID
	if len(id) == 0 || len(id) > maxIDBytes || !utf8.Valid(id) {
		return nil
	}
	if first := id[0]; first == '"' || first == '-' || '0' <= first && first <= '9' {
		return id
	}
	return nil
}
