package policy

import (
	"maps"
	"strings"

	"postern/rego"
)

// Model describes a call to a model API. Each list is sorted and has no repeats.
type Model struct {
	// API is "anthropic", "openai" or "gemini".
	API string `json:"api"`
	// Name is the model's, or "" if the request has none.
	Name string `json:"name"`
	// Fallbacks names the models that the provider may use in its place.
	Fallbacks []string   `json:"fallbacks"`
	Tools     ModelTools `json:"tools"`
	// URLs lists what the provider would fetch, with no user, query or fragment.
	URLs []string `json:"urls"`
	// State lists the ways in which the call uses what the provider stores, such
	// as "store" and "previous_response_id".
	State []string `json:"state"`
	// Unknown lists what was not understood, and so may hide any of the above:
	// "item:TYPE", "field:NAME", or "value:NAME" for a field of an unexpected form.
	Unknown []string `json:"unknown"`
}

// ModelTools lists the tools of a model call, wherever it declares them.
type ModelTools struct {
	// Guest holds the names of the tools that the caller runs.
	Guest []string `json:"guest"`
	// Provider holds the types of those that the provider runs, or is not known not to run.
	Provider []string `json:"provider"`
}

// testLibrary adds the rules by which a test may give the model library
// input.json in place of input.model.
func testLibrary() map[string]string {
	texts := maps.Clone(builtInLibrary())
	file, _ := rego.Files.ReadFile("lib/model_compat_test.rego") // It is embedded.
	_, rules, _ := strings.Cut(string(file), "package postern.lib.model\n")
	texts["model"] += rules
	return texts
}
