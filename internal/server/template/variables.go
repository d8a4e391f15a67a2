//go:build linux

package template

import (
	"regexp"
	"strings"

	"postern/internal/build"
)

// variables are those that a step sees.
type variables map[string]string

func variablesOf(plan *build.Plan) variables {
	values := variables{"HOME": home(plan.Config.User)}
	for _, entry := range plan.Environment() {
		name, value, _ := strings.Cut(entry, "=")
		values[name] = value
	}
	return values
}

// reference matches $NAME, ${NAME}, the start of ${NAME:-WORD} and its like, or a closing brace.
var reference = regexp.MustCompile(`\$([a-zA-Z_]\w*)|\$\{(\w+)(\}|:?[-+])|\}`)

// expand fills in references, which may nest. It stops once the result is too long for any use.
// Dockerfile's own lexer has no such bound, and would read quotes that an SDK has read already.
func (v variables) expand(word string) string {
	var result strings.Builder
	// isUsed says of the whole, and of each open WORD, whether it is part of the result.
	isUsed := []bool{true}
	write := func(text string) {
		if isUsed[len(isUsed)-1] && result.Len() < maxArgument {
			result.WriteString(text)
		}
	}
	for {
		match := reference.FindStringSubmatch(word)
		if match == nil {
			write(word)
			return result.String()
		}
		var before string
		before, word, _ = strings.Cut(word, match[0])
		write(before)
		value, isSet := v[match[1]+match[2]]
		operator, needsText := strings.CutPrefix(match[3], ":")
		isSet = isSet && (!needsText || value != "")
		switch {
		case match[0] == "}" && len(isUsed) == 1:
			write("}")
		case match[0] == "}":
			isUsed = isUsed[:len(isUsed)-1]
		case operator == "+":
			isUsed = append(isUsed, isUsed[len(isUsed)-1] && isSet)
		case operator == "-":
			write(value)
			isUsed = append(isUsed, isUsed[len(isUsed)-1] && !isSet)
		default:
			write(value)
		}
	}
}
