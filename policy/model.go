package policy

import (
	"encoding/json"

	"github.com/open-policy-agent/opa/v1/ast"

	"postern/policy/internal/jsonterm"
)

// Model describes a call to a model API.
type Model struct {
	// API is "anthropic", "openai" or "gemini".
	API  string `json:"api"`
	Name string `json:"name"`
}

func modelTerm(in *Input) (*ast.Term, error) {
	if in.Model == nil {
		return nil, nil
	}
	encoded, err := json.Marshal(in.Model)
	if err != nil {
		return nil, err
	}
	return jsonterm.Parse(encoded)
}
