package facts

import (
	"fmt"
	"slices"
	"strings"

	"postern/policy"
)

// ModelAdvice says what the model library refuses in a call, and how a rule can
// accept it. It returns nothing for a nil model. The lines quote names that the
// guest chose, which input.model holds too.
func ModelAdvice(model *policy.Model) []string {
	if model == nil {
		return nil
	}
	// These are the findings and the words of rego/lib/model.rego.
	var lines []string
	add := func(finding, meaning string) {
		lines = append(lines, fmt.Sprintf("the model call has %q, %s", finding, meaning))
	}
	for _, tool := range model.Tools.Provider {
		add("tool:"+tool, "a tool that the provider would run")
	}
	var origins []string
	for _, address := range model.URLs {
		scheme, rest, _ := strings.Cut(address, "://")
		host, _, _ := strings.Cut(rest, "/")
		origins = append(origins, scheme+"://"+host)
	}
	for _, origin := range slices.Compact(origins) {
		add("url:"+origin, "which the provider would fetch from")
	}
	for _, part := range model.Unknown {
		add(part, "which is not known to stay in the guest")
	}
	if len(lines) == 0 {
		return nil
	}
	const maxLines = 5
	if more := len(lines) - maxLines; more > 0 {
		lines = append(lines[:maxLines], fmt.Sprintf("the model call has %d more of these", more))
	}
	return append(lines, fmt.Sprintf("leave that out, or name it in the policy's model.%s_accepting(origin, {...})", model.API))
}
