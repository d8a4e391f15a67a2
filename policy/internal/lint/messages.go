package lint

import "github.com/open-policy-agent/opa/v1/ast"

// A rule whose message is undefined adds nothing to its set, although all its conditions hold.

// quotedBy returns the parts of input that sprintf or concat puts into its text, and that a request may lack.
func (s scope) quotedBy(items *ast.Term) (quoted []*absence) {
	array, ok := items.Value.(*ast.Array)
	if !ok {
		return nil
	}
	s.passes = uncertain
	array.Foreach(func(term *ast.Term) {
		item := s.resolve(term)
		quoted = append(quoted, item.quoted...)
		if item.absence != nil {
			quoted = append(quoted, item.absence)
		}
	})
	return quoted
}

// checkMessage reads the member that a rule adds to its set, once the body has been read.
func (s scope) checkMessage(message value) {
	for _, a := range message.quoted {
		if name := a.part.name(); s.effect == restricts && !s.present[name] {
			s.escape(a.at, closure{absent, a.part.path}, "a request with no %s escapes this rule, whose message needs it: in the place of %s, write %s",
				name, a.operand, a.withDefault(`""`))
		}
	}
}
