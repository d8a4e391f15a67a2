package listing

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"postern/test/fixture"
	"postern/test/want"
)

func free(int64) error { return nil }

// without returns text less the releases that isHidden chooses, or an error if it cannot be read.
func without(t *testing.T, read Reader, text string, isHidden func(i int, r Release) bool) (string, error) {
	t.Helper()
	list, err := read(iotest.HalfReader(strings.NewReader(text)), free)
	if err != nil {
		return "", err
	}
	for i, release := range list.Releases {
		list.Releases[i].IsHidden = isHidden(i, release)
	}
	edits := list.Edits()
	changed := string(fixture.Must(io.ReadAll(iotest.OneByteReader(edits.Apply(strings.NewReader(text))))))
	want.Equal(t, int64(len(changed)), int64(len(text))+edits.Growth())
	return changed, nil
}

func not2020(_ int, r Release) bool { return r.Published.Year() != 2020 }

var examples = []struct {
	read          Reader
	before, after string
}{
	{
		NPM,
		`{"readme":"new","name":"a","dist-tags":{"next":"3.0.0-rc.1","latest":"2.0.0"},"versions":{"2.0.0":{},"1.0.0":{"x":1,"x":"\ud800"},"3.0.0-rc.1":{}},` +
			`"time":{"modified":"2030-01-01T00:00:00Z","2.0.0":"2030-01-01T00:00:00Z","1.0.0":"2020-01-01T00:00:00Z","3.0.0-rc.1":5,"unpublished":{}}}`,
		`{"name":"a","dist-tags":{"latest":"1.0.0"},"versions":{"1.0.0":{"x":1,"x":"\ud800"}},"time":{"modified":"2020-01-01T00:00:00.000Z","1.0.0":"2020-01-01T00:00:00Z"}}`,
	},
	{
		NPM,
		`{ "time": { "1.0.0": "2020-01-01T00:00:00Z" }, "stagedVersions": {}, "versions": { "1.0.0": {} }, "readme": "old" }`,
		`{"time": {"1.0.0": "2020-01-01T00:00:00Z" }, "versions": {"1.0.0": {} }, "readme": "old" }`,
	},
	{
		PyPI,
		`{"versions":["1.0.0","2.0"],"files":[{"url":"a-1.0.tar.gz","upload-time":"2020-01-01T00:00:00.123456Z"},` +
			`{"url":"a-1.0-py3-none-any.whl","upload-time":"2030-01-01T00:00:00Z"},{"url":"a-2.0.tar.gz","upload-time":null}]}`,
		`{"versions":["1.0.0"],"files":[{"url":"a-1.0.tar.gz","upload-time":"2020-01-01T00:00:00.123456Z"}]}`,
	},
	{
		PyPI,
		`<h1>a</h1><A HREF=a-2.0.zip title="a>b"><b>2</b></A><a href='a-1.0.zip' data-upload-time="2020-01-01T00:00:00Z">1<a href="a-3.0.zip">3`,
		`<h1>a</h1><a href='a-1.0.zip' data-upload-time="2020-01-01T00:00:00Z">1`,
	},
	{
		Cargo,
		"{\"vers\":\"0.9.0\"}\r\n{\"vers\":\"1.0.0\",\"pubtime\":\"2020-01-01T00:00:00Z\"}\n{\"vers\":\"2.0.0\",\"pubtime\":\"2030-01-01T00:00:00Z\"}",
		"{\"vers\":\"1.0.0\",\"pubtime\":\"2020-01-01T00:00:00Z\"}\n",
	},
	{GoList, "v1.0.0 2020-01-01T00:00:00Z\nv2.0.0\n", ""},
}

func TestHiddenReleasesLeaveAList(t *testing.T) {
	for _, c := range examples {
		want.Equal(t, fixture.Must(without(t, c.read, c.before, not2020)), c.after)
	}
}

func TestATagMovesDownItsOwnChannel(t *testing.T) {
	const old = "1.9.0 1.10.0 2.0.0-beta.1 2.0.0-rc.1 5.0.0"
	for _, c := range []struct{ shown, tag, from, to string }{
		{old, "latest", "1.9.0", "1.9.0"},
		{old, "latest", "2.0.0", "1.10.0"},
		{old, "latest", "1.0.0", "5.0.0"},
		{old, "beta", "2.0.0-beta.7", "2.0.0-beta.1"},
		{old, "canary", "6.0.0-canary.1", ""},
		{old, "v0", "0.9.0", ""},
		{"1.0.0-alpha.1 1.0.0-rc.1", "latest", "1.0.0", "1.0.0-rc.1"},
	} {
		p := packument{Listing: &Listing{}}
		for version := range strings.FieldsSeq(c.shown) {
			p.Releases = append(p.Releases, Release{Key: version})
		}
		want.Equal(t, p.shown().moveTag(c.tag, c.from), c.to)
	}
}

func TestWhatIsNoListIsAnError(t *testing.T) {
	for text, cause := range map[string]string{
		`{"versions":{},"versions":{}}`: "twice",
		`{"versions":[]}`:               "belongs",
		`{"versions":{}} {}`:            "goes on",
		`{"versions":{`:                 "EOF",
		`{"versions":{"` + strings.Repeat("1", maxText+1) + `":{}}}`:         "more than 1024 bytes",
		`{"versions":{` + strings.Repeat(`"1":0,`, maxReleases) + `"1":0}}`:  "more than 100000",
		`{"dist-tags":{` + strings.Repeat(`"a":"1",`, maxTags) + `"b":"1"}}`: "tags",
	} {
		_, err := NPM(strings.NewReader(text), free)
		want.Error(t, err, cause)
	}
}

func TestALongValueIsPaidFor(t *testing.T) {
	errFull := errors.New("full")
	for start, read := range map[string]Reader{`{"readme":"`: NPM, `<a href="`: PyPI, `{"vers":"`: Cargo} {
		var taken int64
		_, err := read(strings.NewReader(start+strings.Repeat("x", 1<<20)), func(n int64) error {
			taken += n
			if taken > 1<<20 {
				return errFull
			}
			return nil
		})
		want.Equal(t, errors.Is(err, errFull), true)
	}
}

// FuzzEdits shows that what is left is well formed, and lists just the releases that were not hidden.
func FuzzEdits(f *testing.F) {
	for i, c := range examples {
		for hidden := range uint8(8) {
			f.Add(uint8(i), c.before, hidden)
		}
	}
	f.Fuzz(func(t *testing.T, example uint8, text string, hidden uint8) {
		read := examples[int(example)%len(examples)].read
		var shown []string
		changed, err := without(t, read, text, func(i int, r Release) bool {
			isHidden := hidden>>(i%8)&1 == 1
			if !isHidden {
				shown = append(shown, r.Key)
			}
			return isHidden
		})
		// To cut a link out of broken HTML can join what stood around it.
		if err != nil || strings.Contains(text, "<") && !json.Valid([]byte(text)) {
			return
		}
		again, err := read(strings.NewReader(changed), free)
		want.NoError(t, err)
		var left []string
		for _, release := range again.Releases {
			left = append(left, release.Key)
		}
		want.Equal(t, fmt.Sprint(left), fmt.Sprint(shown))
	})
}
