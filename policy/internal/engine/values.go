package engine

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"net"
	"regexp"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown"
)

const (
	// maxValues is how many values, of about 64 bytes each, the built-ins in valuesMadeBy may make in one session.
	maxValues = 1_000_000
	// A member of a parsed document, or a match of a regular expression, counts as so many.
	heavyValue = 4
)

var errTooManyValues = errors.New("would make too many values of this request: send less, or have the rule check the size first")

// valuesMadeBy has the built-ins that turn a short operand into many values, in one
// step that the clock may not interrupt. Each function returns at least about that many.
var valuesMadeBy = map[string]func(operands []*ast.Term) float64{
	"numbers.range":      func(o []*ast.Term) float64 { return distance(o[0], o[1]) },
	"numbers.range_step": func(o []*ast.Term) float64 { return distance(o[0], o[1]) / max(1, number(o[2])) },
	// A value stands for as many bits as 64 bytes have.
	"bits.lsh":        func(o []*ast.Term) float64 { return max(0, number(o[1])) / 512 },
	"net.cidr_expand": addresses,

	"split":     occurrences,
	"indexof_n": occurrences,

	"regex.split":                      matches,
	"regex.find_n":                     matches,
	"regex.find_all_string_submatch_n": matches,

	"json.unmarshal":         separators("[{,:"),
	"yaml.unmarshal":         separators("[{,:-?\n"),
	"yaml.is_valid":          separators("[{,:-?\n"),
	"urlquery.decode_object": separators("&"),
	"io.jwt.decode":          func(o []*ast.Term) float64 { return float64(len(text(o[0]))) },
}

// A valueCount is in the context of a session that has the limit.
type valueCount struct {
	made float64
	// err is set once the limit has stopped a call.
	err error
}

type valueCountKey struct{}

// OPA has one table of built-ins. Other users of it in this process see no change.
func init() {
	for name, count := range valuesMadeBy {
		// Or OPA would not pass the session's context.
		ast.BuiltinMap[name].CanSkipBctx = false
		original := topdown.GetBuiltin(name)
		topdown.RegisterBuiltinFunc(name, func(call topdown.BuiltinContext, operands []*ast.Term, yield func(*ast.Term) error) error {
			if call.Context == nil {
				return original(call, operands, yield)
			}
			values, limited := call.Context.Value(valueCountKey{}).(*valueCount)
			if !limited {
				return original(call, operands, yield)
			}
			more := count(operands)
			// This also holds for a count that is not a number.
			if within := values.made+more <= maxValues; !within {
				values.err = fmt.Errorf("%s:%d: %s %w", call.Location.File, call.Location.Row, name, errTooManyValues)
				return values.err
			}
			values.made += more
			return original(call, operands, yield)
		})
	}
}

// text and number return the zero value for another type, which the built-in then refuses.
func text(term *ast.Term) string {
	value, _ := term.Value.(ast.String)
	return string(value)
}

func number(term *ast.Term) float64 {
	value, _ := term.Value.(ast.Number)
	exact, ok := new(big.Float).SetString(string(value))
	if !ok {
		return 0
	}
	rounded, _ := exact.Float64()
	return rounded
}

// distance is exact, since large numbers that are far apart may round to the same.
func distance(from, to *ast.Term) float64 {
	var ends [2]big.Rat
	for i, term := range []*ast.Term{from, to} {
		value, _ := term.Value.(ast.Number)
		if _, ok := ends[i].SetString(string(value)); !ok {
			return 0
		}
	}
	difference, _ := ends[0].Sub(&ends[0], &ends[1]).Float64()
	return math.Abs(difference)
}

func occurrences(operands []*ast.Term) float64 {
	return float64(strings.Count(text(operands[0]), text(operands[1])))
}

func separators(characters string) func([]*ast.Term) float64 {
	return func(operands []*ast.Term) (count float64) {
		for _, character := range characters {
			count += float64(strings.Count(text(operands[0]), string(character)))
		}
		return heavyValue * count
	}
}

func addresses(operands []*ast.Term) float64 {
	_, network, err := net.ParseCIDR(text(operands[0]))
	if err != nil {
		return 0
	}
	ones, bits := network.Mask.Size()
	return math.Exp2(float64(bits - ones))
}

// matches counts them only in a text that is long enough to pass the limit alone.
func matches(operands []*ast.Term) float64 {
	subject, most := text(operands[1]), maxValues/heavyValue+1
	if len(operands) > 2 && number(operands[2]) > 0 {
		most = int(min(number(operands[2]), float64(most)))
	}
	if len(subject) < maxValues/heavyValue {
		return 0
	}
	pattern, err := regexp.Compile(text(operands[0]))
	if err != nil {
		return 0
	}
	return float64(heavyValue * len(pattern.FindAllStringIndex(subject, most)))
}
