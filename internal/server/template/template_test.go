//go:build linux

package template

import (
	"errors"
	"io"
	"os"
	"strings"
	"testing"

	"postern/internal/build"
	"postern/internal/machine/image"
	"postern/internal/sandbox"
	"postern/test/fixture"
	"postern/test/want"
)

const sample = "../../../test/samples/template-v1"

func TestFormatOneIsReadWhole(t *testing.T) {
	const path = sample + "/names/tsample.json"
	want.ReadsWhole(t, path, fixture.Must(readTemplate(path)))
}

func openSample(t *testing.T, limits Limits) *Catalog {
	dir := t.TempDir()
	want.NoError(t, os.CopyFS(dir, os.DirFS(sample)))
	return Open(dir, limits, func(line string) { t.Error(line) })
}

func TestOldBuildsGoButTaggedOnesStay(t *testing.T) {
	c := openSample(t, Limits{Templates: 1})
	for range 2 * keptUntagged {
		_, b, err := c.Register(Ref{"site", "v1"}, nil, sandbox.Size{})
		want.NoError(t, err)
		c.Refuse("site", b.ID, errors.New("no"))
	}
	want.Equal(t, len(fixture.Must(c.Find("site")).Builds), keptUntagged+2)
	id, tags, err := c.AddTags(fixture.Must(ParseRef(" Site:V1 ")), []string{"B", "a", "b"})
	want.NoError(t, err)
	want.Equal(t, id[:8]+strings.Join(tags, ""), "11111111ab")
	want.NoError(t, c.RemoveTags("tsample", []string{"v1"}))
	_, err = c.Parent(Ref{"site", "v1"})
	want.Error(t, err, "does not exist")
	want.Equal(t, fixture.Must(Open(c.dir, c.limits, nil).Parent(Ref{"site", "a"})).Profile, "base")
}

func TestBuildsThatWaitAreBoundedAndFailAfterARestart(t *testing.T) {
	c := openSample(t, Limits{Templates: 1})
	var last Build
	for range maxUnfinished {
		var err error
		_, last, err = c.Register(Ref{Name: "site"}, nil, sandbox.Size{})
		want.NoError(t, err)
	}
	_, _, err := c.Register(Ref{Name: "site"}, nil, sandbox.Size{})
	want.Error(t, err, "maximum number of concurrent")
	after, _, err := Open(c.dir, c.limits, nil).Progress("site", last.ID)
	want.NoError(t, err)
	want.Equal(t, after.Status, Failed)
}

func TestAnUploadMustFit(t *testing.T) {
	c := openSample(t, Limits{DiskBytes: 1 << 20})
	want.NoError(t, c.Upload(t.Context(), "aaaaaaaa", strings.NewReader("small")))
	want.Error(t, c.Upload(t.Context(), "bbbbbbbb", strings.NewReader(strings.Repeat("a", 2<<20))), "--template-disk")
	want.Equal(t, []bool{fixture.Must(c.HasUpload("aaaaaaaa")), fixture.Must(c.HasUpload("bbbbbbbb"))}, []bool{true, false})
	_, err := c.holdUpload("../../names", t.TempDir())
	want.Error(t, err, "hex digits")
}

func TestVariablesAreFilledInWithinBounds(t *testing.T) {
	noUploads := func(string) (func() (io.ReadCloser, error), error) { return nil, io.EOF }
	plan := &build.Plan{Config: image.Config{User: "user", Env: []string{"A=1"}}}
	set := Step{Type: "ENV", Args: []string{"A", "2", "B", "$A ${A:+set} ${NONE:-$HOME} $(id)"}}
	want.NoError(t, Recipe{Steps: []Step{set}}.addTo(plan, noUploads))
	want.Equal(t, plan.Config.Env, []string{"A=2", "B=1 set /home/user $(id)"})
	grow := Step{Type: "ENV", Args: []string{"A", strings.Repeat("$A", 50_000)}}
	want.Error(t, Recipe{Steps: []Step{grow, grow}}.addTo(plan, noUploads), "step 2", "128 KiB")
}

func TestAFullLogKeepsItsLastLines(t *testing.T) {
	var l buildLog
	for range 2 * maxLogBytes / lineBytes {
		l.info("noise")
	}
	l.info("the cause")
	want.NoError(t, l.store(t.TempDir()))
	entries := l.read()
	want.Equal(t, len(entries) < maxLogBytes/lineBytes, true)
	want.Equal(t, entries[len(entries)-1].Message, "the cause")
}
