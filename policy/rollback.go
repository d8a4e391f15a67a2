package policy

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"

	"postern/policy/internal/source"
)

var hashName = regexp.MustCompile(`^[0-9a-f]{64}$`)

// restore puts an archive's Rego, library, data and flags under the data and flags that c has.
func (c *contents) restore(tree *source.Tree) error {
	stored, err := decodeArchive(tree.Archive())
	if err != nil {
		return fmt.Errorf("cannot read this archived policy: %w", err)
	}
	encoded, err := stored.encode()
	if err != nil {
		return err
	}
	if name := filepath.Base(tree.Root); hashName.MatchString(name) && name != fmt.Sprintf("%x", sha256.Sum256(encoded)) {
		return errors.New("this archive does not match the digest that is its name: `postern audit verify` checks its folder")
	}
	if stored.Guardrail && !c.Guardrail {
		return errors.New("this is the archive of a guardrail, which may allow everything: pass it with --guardrail, or check it with --as-guardrail")
	}
	if stored.Data == nil {
		stored.Data = source.Data{}
	}
	if err := stored.Data.Extend(c.Data); err != nil {
		return err
	}
	c.Data = stored.Data
	c.Modules = stored.Modules
	c.Library = stored.Library
	c.Allow = sortedPatterns(slices.Concat(c.Allow, stored.Allow))
	c.AllowTCP = sortedPatterns(slices.Concat(c.AllowTCP, stored.AllowTCP))
	c.archive = &archiveOrigin{file: tree.Root, digest: fmt.Sprintf("sha256:%x", sha256.Sum256(encoded))}
	// An archive only describes the registry gate. If there is one now, the digest must describe that.
	if len(c.Pinned) > 0 {
		c.archive.hasOtherGate = len(stored.Pinned) > 0 && !maps.Equal(c.Pinned, stored.Pinned)
		return nil
	}
	c.Pinned = stored.Pinned
	c.Registries = slices.Compact(slices.Sorted(slices.Values(slices.Concat(c.Registries, stored.Registries))))
	return nil
}

// checkPresets goes by name, so that a roll-back also restores the rules of an earlier release's preset.
func (c *contents) checkPresets(presets map[string]string) error {
	for name := range presets {
		if !slices.ContainsFunc(c.Modules, func(m module) bool { return m.Name == name }) {
			return fmt.Errorf("an archived policy is whole, and this one was made without %s: leave out --agent, or name another archive", name)
		}
	}
	return nil
}

// An archiveOrigin is the archive from which a policy was restored.
type archiveOrigin struct {
	file, digest string
	hasOtherGate bool
}

// openRestored builds restored contents with the library that they were archived with.
func (c *contents) openRestored(ctx context.Context) (*Policy, error) {
	archive, err := c.encode()
	if err != nil {
		return nil, err
	}
	p, err := Open(ctx, archive)
	if err != nil {
		return nil, err
	}
	if c.Guardrail && len(p.missingData) > 0 {
		return nil, p.missingData.sorted()
	}
	switch {
	case c.archive.hasOtherGate:
		p.warnings.addAt(c.archive.file, 0, "the archive had other registries, lockfiles or age limits, and those that are given now apply")
	case p.digest != c.archive.digest:
		p.warnings.addAt(c.archive.file, 0, "other flags add to this archive, so the policy has a new digest")
	}
	return p, nil
}

// Registries returns the origins at which the policy allows a registry's reads.
func (p *Policy) Registries() []string { return slices.Sorted(maps.Keys(p.flags.registries)) }

// IsFromFiles reports whether the policy has Rego from files, as an operator's guardrail has and no caller's does.
func (p *Policy) IsFromFiles() bool {
	c, err := decodeArchive(p.archive)
	return err == nil && len(c.Modules) > 0 && !slices.ContainsFunc(c.Modules, func(m module) bool { return m.Name == textModuleName(0) })
}

// A SignedBundle is one that [Sources.BundleKey] vouched for.
type SignedBundle struct {
	// Path is among [Sources.Paths], or is empty for [Sources.Bundle].
	Path string
	// Revision is the manifest's, and Digest covers the signed files.
	Revision, Digest string
}

// SignedBundles returns those that [Load] made the policy of.
func (p *Policy) SignedBundles() []SignedBundle { return slices.Clone(p.signed) }

func (s Sources) signedBundles(trees []*source.Tree) (signed []SignedBundle) {
	for i, tree := range trees {
		if s.BundleKey == nil || !tree.IsBundle() {
			continue
		}
		bundle := SignedBundle{Revision: tree.Revision(), Digest: tree.Digest()}
		if i < len(s.Paths) {
			bundle.Path = s.Paths[i]
		}
		signed = append(signed, bundle)
	}
	return signed
}

// SetsMarks reports whether the policy may have a mark rule.
func (p *Policy) SetsMarks() bool {
	rules := p.packages[HTTP]
	return rules != nil && (p.confined != nil || slices.Contains(rules.names, "mark"))
}
