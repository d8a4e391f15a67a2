package image

import (
	"fmt"
	"net/url"
	"testing"

	"postern/test/fixture"
	"postern/test/want"
)

func TestAPortableGuestHasNothingOfTheHostsApt(t *testing.T) {
	own := source{url: fixture.Must(url.Parse("https://mirror.corp.example/debian")), suite: "stable", parts: []string{"main"}}
	own.signedBy = fixture.File(t, "corp.asc", "the corporate key")
	host := hostApt{codename: "bookworm", sources: []source{own}, settings: "Acquire::Check-Date \"false\";\n"}
	ofTheHost := []string{"mirror.corp.example", "the corporate key", "Check-Date"}
	want.Has(t, fmt.Sprint(guestFiles(host)), ofTheHost...)

	plain := Portable{}.guestFiles(host)
	want.Lacks(t, fmt.Sprint(plain), ofTheHost...)
	want.Has(t, plain[hostSourcesFile], "names no mirror")

	named := Portable{Mirror: fixture.Must(url.Parse("https://me:hunter2@public.example/debian"))}.guestFiles(host)
	want.Lacks(t, fmt.Sprint(named), ofTheHost...)
	want.Equal(t, named[hostSourcesFile], "deb https://public.example/debian bookworm main\n")
}
