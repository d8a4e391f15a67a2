//go:build linux

package sandbox

import (
	"context"
	"fmt"

	"postern/policy"
)

// loadShadow gives the shadow policy the flags and the data of the enforced one, so that only their Rego differs.
func (p *Profile) loadShadow(ctx context.Context, enforced policy.Sources) (err error) {
	if len(p.options.Policy.Shadow) == 0 {
		return nil
	}
	sources := enforced
	sources.Paths, sources.Bundle, sources.BundleKey = p.options.Policy.Shadow, nil, nil
	p.shadow, err = policy.Load(ctx, sources)
	if err != nil {
		return fmt.Errorf("--shadow: %w", err)
	}
	return nil
}
