package model_test

import (
	"strings"
	"testing"

	"postern/gateway/internal/model"
)

func TestWhichRequestsMayBeCalls(t *testing.T) {
	const vertex = "/v1/projects/p/locations/l/publishers/"
	for request, isCall := range map[string]bool{
		"POST /v1/messages":                                           true,
		"POST /v1/messages/batches":                                   true,
		"POST /v1/responses/compact":                                  true,
		"POST /backend-api/codex/responses":                           true,
		"POST /openai/deployments/d/embeddings":                       true,
		"POST /v1beta/models/g:streamGenerateContent":                 true,
		"POST /v1beta/models/g:batchEmbedContents":                    true,
		"POST " + vertex + "anthropic/models/c:streamRawPredict":      true,
		"POST /model/arn:aws:bedrock:r:1:inference-profile/c/invoke":  true,
		"POST /model/c/converse-stream":                               true,
		"POST /V1//Chat/Completions/":                                 true,
		"POST /v1;a/messages;b/.":                                     true,
		"GET /v1beta/models/g:generateContent":                        true,
		"GET /v1/messages":                                            false,
		"GET /docs/generatecontent":                                   false,
		"POST /v1/messages/count_tokens":                              false,
		"POST /v1/responses/input_tokens":                             false,
		"POST /v1beta/models/g:countTokens":                           false,
		"POST " + vertex + "anthropic/models/count-tokens:rawPredict": false,
		"POST /functions/f/invoke":                                    false,
		"POST /":                                                      false,
	} {
		method, path, _ := strings.Cut(request, " ")
		if model.IsCall(method, path) != isCall {
			t.Errorf("IsCall(%s) is %t", request, !isCall)
		}
	}
}

func TestWhichSocketsMayCarryCalls(t *testing.T) {
	for path, isSocket := range map[string]bool{
		"/v1/responses":    true,
		"/openai/realtime": true,
		livePath:           true,
		"/ws/google.cloud.aiplatform.v1.LlmBidiService/BidiGenerateContent": true,
		"/realtime/v1/websocket": false,
		"/chat":                  false,
	} {
		if model.IsSocket(path) != isSocket {
			t.Errorf("IsSocket(%s) is %t", path, !isSocket)
		}
	}
}
