package policy

import "bytes"

// ReadsPublished reports whether a rule may look at input.registry.published,
// which can take a request to the registry. To read all of the input is not
// enough: the policy or its data must also have that word.
func (p *Policy) ReadsPublished() bool {
	rules := p.packages[HTTP]
	return rules != nil && rules.view.Reaches("registry", "published") && bytes.Contains(p.archive, []byte("published"))
}
