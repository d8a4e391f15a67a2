package repo

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"postern/internal/config"
	"postern/test/fixture"
	"postern/test/want"
)

var pages = slices.Concat(fixture.Must(filepath.Glob("../../docs/*.md")), fixture.Must(filepath.Glob("../../docs/*/*.md")), []string{"../../README.md"})

func TestEveryLinkInTheDocsLeadsSomewhere(t *testing.T) {
	for _, page := range pages {
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`).FindAllStringSubmatch(string(fixture.Must(os.ReadFile(page))), -1) {
			target := page
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			_, err := os.Stat(target)
			want.NoError(t, err)
			if link[2] != "" {
				want.Has(t, anchorsOf(target), "#"+link[2]+"\n")
			}
		}
	}
}

// anchorsOf lists a page's headings as GitHub names them, one to a line.
func anchorsOf(page string) (anchors string) {
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(string(fixture.Must(os.ReadFile(page))), -1) {
		words := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading[1]), "")
		anchors += "#" + strings.ReplaceAll(words, " ", "-") + "\n"
	}
	return anchors
}

func TestEveryConfigFileInTheDocsIsRead(t *testing.T) {
	read := 0
	for _, page := range pages {
		for _, block := range fixture.Blocks(page) {
			if block.Language == "yaml" && block.File == "" {
				options := config.Options{File: fixture.File(t, "example.yaml", block.Text)}
				want.NoError(t, options.ReadFile(pflag.NewFlagSet("", pflag.ContinueOnError)))
				read++
			}
		}
	}
	want.Equal(t, read >= 2, true)
}
