package source

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"

	"postern/internal/text"
)

// archiveStart is how an archive begins, also once a tool has indented it. No Rego does.
var archiveStart = regexp.MustCompile(`^\s*\{\s*"v"\s*:\s*\d+\s*[,}]`)

// ReadPolicy is [Read] that also takes an archived policy that was saved under a name for data.
func ReadPolicy(name string) (*Tree, error) {
	if info, err := os.Stat(name); err == nil && info.Mode().IsRegular() && isStructured(name) {
		content, err := ReadFile(name)
		tree := &Tree{Root: name, Files: map[string][]byte{"policy.rego": content}, single: true}
		if err == nil && tree.Archive() != nil {
			return tree, nil
		}
	}
	return Read(name)
}

// Archive returns nil unless the tree is one file that holds an archived policy.
func (t *Tree) Archive() []byte {
	if !t.single {
		return nil
	}
	if content := text.Decode(t.Files[t.Names()[0]]); archiveStart.Match(content) {
		return bytes.TrimSpace(content)
	}
	return nil
}

// Extend adds what more has and d lacks. Whatever both have must be equal.
func (d Data) Extend(more Data) error { return extend(d, more, "data") }

func extend(into, from map[string]any, at string) error {
	for _, key := range slices.Sorted(maps.Keys(from)) {
		old, taken := into[key]
		oldObject, oldOK := old.(map[string]any)
		newObject, newOK := from[key].(map[string]any)
		switch {
		case !taken:
			into[key] = from[key]
		case oldOK && newOK:
			if err := extend(oldObject, newObject, at+"."+key); err != nil {
				return err
			}
		case !reflect.DeepEqual(old, from[key]):
			return fmt.Errorf("%s.%s has another value in the archive: leave out --data to take the archive's", at, key)
		}
	}
	return nil
}
