package workspace

import (
	"cmp"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"
)

// fold gives one spelling to all the names that some file system takes for the
// same: the destination may be a share or a volume from macOS or Windows.
func fold(name string) string {
	if strings.ContainsFunc(name, func(r rune) bool { return r >= utf8.RuneSelf }) {
		name = norm.NFC.String(cases.Fold().String(strings.Map(dropInvisible, name)))
	}
	name = strings.ToLower(name)
	if cut := strings.IndexAny(name, `:\`); cut > 0 {
		name = name[:cut]
	}
	name = cmp.Or(strings.TrimRight(name, ". "), name)
	if name == "git~1" {
		return ".git"
	}
	return name
}

func dropInvisible(r rune) rune {
	if unicode.Is(unicode.Cf, r) {
		return -1
	}
	return r
}

func foldPath(name string) string {
	parts := strings.Split(name, "/")
	for i, part := range parts {
		parts[i] = fold(part)
	}
	return strings.Join(parts, "/")
}
