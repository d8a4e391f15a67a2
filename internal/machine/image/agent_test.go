package image

import (
	"testing"

	"postern/test/want"
)

func TestAnImageIsStaleOnlyIfThePresetsListChanged(t *testing.T) {
	built := &Agent{NPM: []string{"a@1", "b@1"}}
	want.Equal(t, built.Equal(&Agent{NPM: []string{"b@1", "a@1"}, Packages: []string{}}), true)
	for _, other := range []*Agent{nil, {}, {NPM: []string{"a@2", "b@1"}}, {NPM: built.NPM, Node: 20}, {NPM: built.NPM, Packages: []string{"jq"}}} {
		want.Equal(t, built.Equal(other), false)
		want.Equal(t, other.Equal(built), false)
	}
}

func TestAnAgentsPackagesCannotBeOptions(t *testing.T) {
	want.NoError(t, (&Agent{NPM: []string{"@a/b@1.2.3"}, Packages: []string{"jq"}}).check())
	want.Error(t, (&Agent{NPM: []string{"--registry=x@1"}}).check(), "NAME@VERSION")
	want.Error(t, (&Agent{Packages: []string{"./evil.deb"}}).check(), "not a Debian package")
}

func TestANewerNodeComesFromTheSameMirrors(t *testing.T) {
	host := hostApt{suite: "oldstable", codename: "bookworm", sources: parseOneLine(
		"deb http://mirror.test/debian oldstable main\ndeb http://mirror.test/security oldstable-security main\n")}
	newer := host.withNode(20)
	want.Equal(t, newer.sources[0].line()+newer.sources[1].line(),
		"deb http://mirror.test/debian trixie main\ndeb http://mirror.test/security trixie-security main\n")
	want.Equal(t, host.withNode(18).sources[0].suite, "oldstable")
	want.Equal(t, hostApt{suite: "forky", codename: "forky"}.withNode(20).suite, "forky")
}
