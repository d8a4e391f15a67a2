//go:build linux

package template

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"testing/synctest"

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

func TestOneKeysQueueDoesNotHoldUpAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		catalogs := map[rune]*Catalog{'a': openSample(t, Limits{Builds: 1}), 'b': openSample(t, Limits{Builds: 1})}
		shared, started := make(chan struct{}, 1), make(chan rune)
		for _, key := range "aaab" {
			j := &job{Order: Order{Turns: shared}, catalog: catalogs[key]}
			go func() {
				want.NoError(t, j.awaitTurn(t.Context()))
				started <- key
				j.endTurn()
			}()
			synctest.Wait()
		}
		want.Equal(t, string([]rune{<-started, <-started, <-started, <-started}), "abaa")
	})
}

func TestTagsOfUnfinishedBuildsCountTowardTheLimit(t *testing.T) {
	c := openSample(t, Limits{Templates: 2})
	var tags []string
	for i := range maxTags {
		tags = append(tags, fmt.Sprint("t", i))
	}
	for range 2 {
		_, _, err := c.Register(Ref{Name: "new"}, tags, sandbox.Size{})
		want.NoError(t, err)
	}
	_, _, err := c.Register(Ref{"new", "more"}, nil, sandbox.Size{})
	want.Error(t, err, "100 tags")
}

func TestAKeysSettingsAreBounded(t *testing.T) {
	c := openSample(t, Limits{})
	half := Result{Startup: build.Startup{Start: strings.Repeat("a", maxSettingsBytes/2)}}
	want.NoError(t, c.checkRoomForSettings(half))
	c.templates["large"] = Template{Builds: []Build{{Result: half}}}
	want.Error(t, c.checkRoomForSettings(half), "delete a template")
}

func TestADiskWithNoTemplateGoesUnlessOneIsUnreadable(t *testing.T) {
	c := openSample(t, Limits{})
	kept := fixture.Must(c.Parent(Ref{"site", "v1"})).folder
	want.NoError(t, errors.Join(os.MkdirAll(string(kept), 0o700), os.MkdirAll(string(c.folder("orphan")), 0o700)))
	want.NoError(t, os.WriteFile(c.path("damaged"), nil, 0o600))
	Open(c.dir, c.limits, func(string) {})
	want.Equal(t, len(fixture.Must(os.ReadDir(c.cache.Kept))), 2)
	want.NoError(t, os.Remove(c.path("damaged")))
	Open(c.dir, c.limits, nil)
	want.Equal(t, len(fixture.Must(os.ReadDir(c.cache.Kept))), 1)
	fixture.Must(os.Stat(string(kept)))
}
