package policy

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown"

	"postern/policy/internal/engine"
	"postern/policy/internal/reads"
)

// A Decision is what a policy answers.
type Decision struct {
	// Allow is set if a rule or flag allows and none denies. DNS needs no allow.
	Allow bool
	// Denied is set if a deny rule fired, as opposed to no rule allowing.
	Denied bool
	// Reasons are the deny rules' messages, or say what a guardrail lacks.
	Reasons []string
	// Withhold names credentials that must not be attached.
	Withhold []string
	Alerts   []string
	// Asks are the reasons for which someone must approve the request, if it is allowed.
	Asks []string
	// Marks are set on the sandbox, if the request is allowed.
	Marks []string
	// Quiet marks a refusal as expected noise.
	Quiet bool
	// Forward asks for a DNS query to be really looked up.
	Forward bool
}

// Messages may repeat what the guest sent, so they are cut to a size that suits a log.
const (
	maxMessages      = 32
	maxMessageLength = 1000
	maxMarkLength    = 128
)

// ruleNames lists the rules that Postern asks for.
var ruleNames = map[Kind][]string{
	HTTP: {"allow", "deny", "withhold", "alert", "quiet", "ask", "mark"},
	TCP:  {"allow", "deny", "alert"},
	DNS:  {"deny", "forward", "alert"},
}

func isSetRule(name string) bool { return name != "allow" && name != "quiet" && name != "forward" }

// isHelper is true of a rule called ask or mark that other rules use. Before Postern
// asked for those names, that was the only way to have one, and it keeps its meaning.
func isHelper(compiler *ast.Compiler, name string, rules []*ast.Rule) bool {
	if name != "ask" && name != "mark" {
		return false
	}
	used := referredTo(compiler)
	return slices.ContainsFunc(rules, func(rule *ast.Rule) bool { return used[rule] })
}

func packageRef(kind Kind) ast.Ref           { return posternRef.Append(ast.StringTerm(string(kind))) }
func ruleRef(kind Kind, name string) ast.Ref { return packageRef(kind).Append(ast.StringTerm(name)) }

// A ruleset is the package of one kind of traffic.
type ruleset struct {
	// names are those of ruleNames that are defined, and rules their definitions.
	names []string
	rules []*ast.Rule
	// query binds each name to a list of its one value, or of none.
	query ast.Body
	// reads are as they are written, for checks and warnings.
	reads []reads.Read
	footprint
}

// newRuleset returns nil if the package does not exist.
func newRuleset(compiler *ast.Compiler, kind Kind) *ruleset {
	if !hasPackage(compiler, packageRef(kind)) {
		return nil
	}
	r := &ruleset{}
	for _, name := range ruleNames[kind] {
		rules := reads.Rules(compiler, ruleRef(kind, name))
		if len(rules) == 0 || isHelper(compiler, name, rules) {
			continue
		}
		r.names, r.rules = append(r.names, name), append(r.rules, rules...)
		value := ast.VarTerm("value_of_" + name)
		values := ast.ArrayComprehensionTerm(value, ast.NewBody(ast.Equality.Expr(value, ast.NewTerm(ruleRef(kind, name)))))
		r.query.Append(ast.Equality.Expr(ast.VarTerm(name), values))
	}
	r.reads = reads.Of(compiler, r.rules...)
	return r
}

func hasPackage(compiler *ast.Compiler, ref ast.Ref) bool {
	for _, module := range compiler.Modules {
		if module.Package.Path.Equal(ref) {
			return true
		}
	}
	return false
}

// Decide judges one input. After an error, which includes a decision that takes
// more than two seconds, the traffic must be refused. Those seconds cover the
// parsing of a body, unless [Condense] has done that.
func (p *Policy) Decide(ctx context.Context, kind Kind, in *Input) (Decision, error) {
	rules, allowedByFlags := p.packages[kind], p.flags.allow(kind, in)
	if rules == nil {
		return p.decide(ctx, kind, nil, allowedByFlags, engine.Limits{})
	}
	limits := engine.Limits{FewValues: true}
	if in.body != nil || in.hasRawBody() {
		var err error
		limits.Began = time.Now()
		in, err = p.withBody(ctx, kind, in, limits)
		if err != nil {
			return Decision{}, err
		}
	}
	var key []byte
	if p.memory != nil {
		buffer := keyBuffers.Get().(*[maxKeyBytes]byte)
		defer keyBuffers.Put(buffer)
		key = rules.appendKey(append(buffer[:0], kind...), in, allowedByFlags)
		if d, known := p.memory.decisions.recall(key); known {
			return d.clone(), nil
		}
	}
	d, err := p.evaluate(ctx, kind, in, allowedByFlags, limits)
	if err == nil && key != nil && d.isSmall() {
		p.memory.decisions.keep(key, d.clone())
	}
	return d, err
}

func (p *Policy) evaluate(ctx context.Context, kind Kind, in *Input, allowedByFlags bool, limits engine.Limits) (Decision, error) {
	if p.confined != nil {
		got, err := p.askAbout(ctx, question{Topic: topicDecide, Kind: kind}, in)
		return got.Decision, err
	}
	input, err := inputTerm(in, p.packages[kind].fields)
	if err != nil {
		return Decision{}, err
	}
	return p.decide(ctx, kind, input, allowedByFlags, limits)
}

// withBody returns in with all that the decision needs of its body as terms.
func (p *Policy) withBody(ctx context.Context, kind Kind, in *Input, limits engine.Limits) (*Input, error) {
	in, err := p.packages[kind].condensed(ctx, in)
	if err != nil {
		return nil, err
	}
	return in, p.checkKept(ctx, kind, in, limits)
}

func (p *Policy) decide(ctx context.Context, kind Kind, input *ast.Term, allowedByFlags bool, limits engine.Limits) (Decision, error) {
	if ruleNames[kind] == nil {
		return Decision{}, fmt.Errorf("there is no kind of traffic %q", kind)
	}
	d := Decision{Allow: allowedByFlags || kind == DNS}
	switch rules := p.packages[kind]; {
	case rules == nil && p.guardrail && kind != DNS && (p.engine != nil || p.confined != nil):
		d.Reasons = []string{fmt.Sprintf("the guardrail has no package postern.%s", kind)}
	case rules != nil && len(rules.query) > 0:
		session := p.engine.Start(ctx, input, limits)
		defer session.Close()
		if err := session.Solve(rules.query, func(solution topdown.QueryResult) error {
			return d.fill(kind, rules.names, solution)
		}); err != nil {
			return Decision{}, err
		}
	}
	d.Allow = d.Allow && !d.Denied
	d.Forward = d.Forward && d.Allow
	d.Quiet = d.Quiet && !d.Allow
	return d, nil
}

func (d *Decision) fill(kind Kind, names []string, solution topdown.QueryResult) error {
	for _, name := range names {
		values := solution[ast.Var(name)].Value.(*ast.Array)
		if values.Len() == 0 {
			continue
		}
		value := values.Elem(0).Value
		texts, isTexts := stringsOf(value)
		truth, isBoolean := value.(ast.Boolean)
		switch {
		case isSetRule(name) && !isTexts:
			return fmt.Errorf(`postern.%s.%s must be a set of strings: write %[2]s contains "TEXT" if CONDITION`, kind, name)
		case !isSetRule(name) && !isBoolean:
			return fmt.Errorf("postern.%s.%s must be true or false, but its type is %s", kind, name, ast.ValueName(value))
		}
		switch name {
		case "allow":
			d.Allow = d.Allow || bool(truth)
		case "deny":
			d.Denied, d.Reasons = len(texts) > 0, shorten(texts)
		case "withhold":
			d.Withhold = texts
		case "alert":
			d.Alerts = shorten(texts)
		case "ask":
			d.Asks = shorten(texts)
		case "mark":
			if slices.ContainsFunc(texts, func(mark string) bool { return len(mark) > maxMarkLength }) {
				return fmt.Errorf("a mark has at most %d bytes", maxMarkLength)
			}
			d.Marks = texts
		case "quiet":
			d.Quiet = bool(truth)
		case "forward":
			d.Forward = bool(truth)
		}
	}
	return nil
}

func stringsOf(value ast.Value) (texts []string, ok bool) {
	set, ok := value.(ast.Set)
	if !ok {
		return nil, false
	}
	for _, item := range set.Slice() {
		text, ok := item.Value.(ast.String)
		if !ok {
			return nil, false
		}
		texts = append(texts, string(text))
	}
	return texts, true
}

func shorten(messages []string) []string {
	if extra := len(messages) - maxMessages; extra > 0 {
		messages = append(messages[:maxMessages], fmt.Sprintf("and %d more", extra))
	}
	for i, message := range messages {
		if len(message) > maxMessageLength {
			messages[i] = validText(message[:maxMessageLength]) + "..."
		}
	}
	return messages
}
