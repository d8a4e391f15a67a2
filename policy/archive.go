package policy

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"postern/dns/hostname"
	"postern/policy/internal/source"
)

const archiveVersion = 1

// contents is a whole policy, and as JSON its archive.
type contents struct {
	Version   int      `json:"v"`
	Guardrail bool     `json:"guardrail,omitempty"`
	Modules   []module `json:"modules,omitempty"`
	// Library holds the text of the library's modules that are used, by name.
	Library    map[string]string  `json:"library,omitempty"`
	Data       source.Data        `json:"data,omitempty"`
	Allow      []hostname.Pattern `json:"allow,omitempty"`
	AllowTCP   []hostname.Pattern `json:"allow_tcp,omitempty"`
	Registries []string           `json:"registries,omitempty"`
	Pinned     map[string]string  `json:"pinned,omitempty"`

	// These say where the contents came from. archive is nil unless they were restored from one.
	archive *archiveOrigin
	signed  []SignedBundle
}

type module struct {
	Name string `json:"name"`
	Text string `json:"text"`
	V0   bool   `json:"rego_v0,omitempty"`
	// path is what messages call it.
	path string
}

func (c *contents) encode() ([]byte, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(c)
	return out.Bytes(), err
}

func decodeArchive(archive []byte) (*contents, error) {
	var c contents
	decoder := json.NewDecoder(bytes.NewReader(archive))
	decoder.UseNumber()
	err := decoder.Decode(&c)
	if c.Version > archiveVersion {
		return nil, fmt.Errorf("it has format %d, and this Postern reads up to %d: use a newer one", c.Version, archiveVersion)
	} else if err != nil || c.Version < 1 {
		return nil, cmp.Or(err, errors.New("it has no version"))
	}
	for i := range c.Modules {
		c.Modules[i].path = c.Modules[i].Name
	}
	return &c, nil
}

// read also returns the files that it passed over.
func (s Sources) read() (c *contents, skipped []string, err error) {
	c = &contents{
		Version: archiveVersion, Guardrail: s.Guardrail, Data: source.Data{}, Pinned: s.Pinned,
		Allow: sortedPatterns(s.Allow), AllowTCP: sortedPatterns(s.AllowTCP),
		Registries: slices.Compact(slices.Sorted(slices.Values(s.Registries))),
	}
	trees, err := s.trees()
	if err == nil {
		err = s.verify(trees)
	}
	if err != nil {
		return nil, nil, asProblems(err)
	}
	c.signed = s.signedBundles(trees)
	var archive *source.Tree
	for _, tree := range trees {
		if tree.Archive() != nil {
			archive = tree
			continue
		}
		if err := c.addTree(tree); err != nil {
			return nil, nil, asProblems(err)
		}
		skipped = append(skipped, tree.Skipped...)
	}
	for i, text := range s.Modules {
		name := textModuleName(i)
		c.Modules = append(c.Modules, module{Name: name, Text: text, path: name})
	}
	for _, file := range s.Data {
		content, err := source.ReadFile(file)
		if err == nil {
			err = c.Data.Add(file, nil, content)
		}
		if err != nil {
			return nil, nil, asProblems(err)
		}
		skipped = slices.DeleteFunc(skipped, func(name string) bool { return source.SameFile(name, file) })
	}
	if archive == nil {
		for name, text := range s.Presets {
			c.Modules = append(c.Modules, module{Name: name, Text: text, path: name})
		}
		c.orderModules()
		return c, skipped, nil
	}
	err = errors.New("an archived policy is whole, and takes no further Rego: leave out every other --policy, and --bundle-url")
	if len(trees)+len(s.Modules) == 1 {
		err = c.restore(archive)
	}
	if err == nil {
		err = c.checkPresets(s.Presets)
	}
	if err != nil {
		return nil, nil, asProblems(&source.Error{File: archive.Root, Err: err})
	}
	return c, nil, nil
}

func textModuleName(index int) string { return fmt.Sprintf("module%d.rego", index+1) }

func (s Sources) trees() (trees []*source.Tree, err error) {
	for _, path := range s.Paths {
		tree, err := source.ReadPolicy(path)
		if err != nil {
			return nil, err
		}
		trees = append(trees, tree)
	}
	if s.Bundle == nil {
		return trees, nil
	}
	tree, err := source.Unpack("bundle", s.Bundle)
	return append(trees, tree), err
}

func (s Sources) verify(trees []*source.Tree) error {
	if s.BundleKey == nil {
		return nil
	}
	err := errors.New("there is a key for bundles, but no bundle to check with it")
	for _, tree := range trees {
		if tree.Archive() != nil {
			return &source.Error{File: tree.Root, Err: errors.New("an archived policy is not signed: leave out the --bundle flags to go back to it")}
		}
		if tree.IsBundle() {
			err = tree.Verify(s.BundleKey)
			if err != nil {
				break
			}
		}
	}
	return err
}

func (c *contents) addTree(tree *source.Tree) error {
	modules, err := tree.Contents(c.Data)
	if err == nil && len(tree.Files) == 0 {
		err = &source.Error{File: tree.Root, Err: errors.New("it holds no .rego file and no data")}
	}
	for _, m := range modules {
		c.Modules = append(c.Modules, module{Name: m.Name, Text: m.Text, V0: m.V0, path: m.Path})
	}
	return err
}

// orderModules drops a file that was named twice, and tells apart files that
// have the same name below different paths.
func (c *contents) orderModules() {
	slices.SortFunc(c.Modules, func(a, b module) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Text, b.Text)) })
	texts, names := map[string]bool{}, map[string]bool{}
	c.Modules = slices.DeleteFunc(c.Modules, func(m module) bool {
		twice := texts[m.Text]
		texts[m.Text] = true
		return twice
	})
	for i, m := range c.Modules {
		for n := 2; names[c.Modules[i].Name]; n++ {
			c.Modules[i].Name = fmt.Sprintf("%d/%s", n, m.Name)
		}
		names[c.Modules[i].Name] = true
	}
}

func sortedPatterns(patterns []hostname.Pattern) []hostname.Pattern {
	byText := make(map[string]hostname.Pattern, len(patterns))
	for _, pattern := range patterns {
		byText[pattern.String()] = pattern
	}
	var sorted []hostname.Pattern
	for _, text := range slices.Sorted(maps.Keys(byText)) {
		sorted = append(sorted, byText[text])
	}
	return sorted
}

// Scan reads the files that [Load] would, and parses none. It returns their
// names, and a stamp that changes when they do or when they fail in a new way.
func (s Sources) Scan() (files []string, stamp string) {
	hash := sha256.New()
	var faults strings.Builder
	note := func(file string, content []byte) {
		files = append(files, file)
		fmt.Fprintf(hash, "%q %x\n", file, sha256.Sum256(content))
	}
	for _, path := range s.Paths {
		tree, err := source.ReadPolicy(path)
		if err != nil {
			faults.WriteString(err.Error())
			continue
		}
		for _, name := range tree.Names() {
			note(tree.File(name), tree.Files[name])
		}
	}
	for _, file := range s.Data {
		content, err := source.ReadFile(file)
		note(file, content)
		if err != nil {
			faults.WriteString(err.Error())
		}
	}
	return slices.Compact(files), fmt.Sprintf("%x%s", hash.Sum(nil), &faults)
}
