//go:build linux

package build

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"postern/internal/machine/image"
	"postern/internal/sandbox/workspace"
	"postern/test/fixture"
	"postern/test/want"
)

// copied returns what a copy puts in a guest: "file NAME" for a single file, or else the files' names.
func copied(t *testing.T, c Copy) string {
	single, err := c.singleFile(t.Context())
	if err != nil {
		return err.Error()
	} else if single != "" {
		return "file " + single
	}
	var packed bytes.Buffer
	want.NoError(t, c.pack(t.Context(), &packed, false))
	var names []string
	archive := tar.NewReader(&packed)
	for header, err := archive.Next(); !errors.Is(err, io.EOF); header, err = archive.Next() {
		want.NoError(t, err)
		if header.Typeflag != tar.TypeDir {
			names = append(names, header.Name)
		}
	}
	return strings.Join(names, " ")
}

func contextOf(t *testing.T, files fixture.Files) *Context {
	dir := t.TempDir()
	files.Write(t, dir)
	return fixture.Must(OpenContext(workspace.Options{Dir: dir}, filepath.Join(dir, "Dockerfile")))
}

func TestASourceSelectsWhatDockerWould(t *testing.T) {
	files := contextOf(t, fixture.Files{
		"a.txt": "", "b.txt": "", "src/main.go": "", "src/deep/x.go": "", "srcs/other": "", "logs/kept": "", "logs/old": "", "[id].js": "",
		".dockerignore": "\ufefflogs\r\n!logs/kept\r\n.dockerignore\r\n",
	})
	for source, expected := range map[string]string{
		"a.txt": "file a.txt", "./src/main.go": "file main.go", "/a.txt": "file a.txt", "a*": "file a.txt", "[id].js": "file [id].js",
		"*.txt": "a.txt b.txt", "src": "deep/x.go main.go", "src/": "deep/x.go main.go", "src/*": "x.go main.go", "logs": "kept",
		".":        "[id].js a.txt b.txt logs/kept src/deep/x.go src/main.go srcs/other",
		"logs/old": `no file matches "logs/old": check the path, and .dockerignore`,
	} {
		want.Equal(t, source+": "+copied(t, fixture.Must(files.fill(t.Context(), Copy{Source: source}))), source+": "+expected)
	}
	_, err := files.fill(t.Context(), Copy{Source: "src/../../secret"})
	want.Error(t, err, "outside the build's folder")
}

func TestASourceThatIsALinkIsFollowedWithinTheFolder(t *testing.T) {
	files := contextOf(t, fixture.Files{"src/a": "text", "key": "", ".dockerignore": "src", "Dockerfile.dockerignore": "key"})
	for name, target := range map[string]string{"file": "src/a", "folder": "src", "ignored": "key", "out": t.TempDir()} {
		want.NoError(t, os.Symlink(target, filepath.Join(files.options.Dir, name)))
	}
	for source, expected := range map[string]string{"file": "file file", "folder": "a", "folder/a": "file a", "ignored": "no file matches"} {
		want.Has(t, copied(t, fixture.Must(files.fill(t.Context(), Copy{Source: source}))), expected)
	}
	want.Equal(t, fixture.Must(files.fill(t.Context(), Copy{Source: "file"})).Source, "src/a")
	_, err := files.fill(t.Context(), Copy{Source: "out"})
	want.Error(t, err, "outside the build's folder")
}

func TestAnUploadsNamesStayBelowTheTarget(t *testing.T) {
	packed := fixture.Files{"../../etc/passwd": "", "/abs": ""}.Tar()
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(packed)), nil }
	want.Equal(t, copied(t, Copy{Source: ".", Open: open}), "etc/passwd abs")
}

func TestADigestFollowsContentAndNotTime(t *testing.T) {
	digest := func(content string, age time.Duration) string {
		files := contextOf(t, fixture.Files{"a": content, "unused": age.String()})
		want.NoError(t, os.Chtimes(filepath.Join(files.options.Dir, "a"), time.Time{}, time.Now().Add(-age)))
		return fixture.Must(files.fill(t.Context(), Copy{Source: "a"})).Digest
	}
	want.Equal(t, digest("1", 0), digest("1", time.Hour))
	want.Equal(t, digest("1", 0) == digest("2", 0), false)
}

func planOf(t *testing.T, dockerfile string) (*Plan, error) {
	parsed, err := ParseDockerfile([]byte(dockerfile), map[string]string{"GIVEN": "yes"})
	if err != nil {
		return nil, err
	}
	return parsed.Plan(t.Context(), image.Config{Env: []string{"BASE=1"}}, contextOf(t, fixture.Files{"a": "", "dist/b.tgz": ""}), false, func(string) {})
}

func TestVariablesAreFilledInAsDockerDoes(t *testing.T) {
	plan := fixture.Must(planOf(t, `ARG TOP=top HIDDEN=no
from x
ARG TOP GIVEN=no
ENV BASE=2 OLD=$BASE PATH=/opt:$PATH ALL="$TOP $GIVEN ${HIDDEN:-unset}" RAW='$TOP'
WORKDIR /a
WORKDIR b
SHELL ["bash", "-c"]
RUN echo $TOP
RUN ["ls", "$TOP"]`))
	want.Equal(t, plan.Config, image.Config{Dir: "/a/b", Env: []string{"BASE=2", "OLD=1", "PATH=/opt:" + usualPath, "ALL=top yes unset", "RAW=$TOP"}})
	want.Equal(t, *plan.steps[2].Run, run{Args: []string{"bash", "-c", "echo $TOP"}, Env: []string{"TOP=top", "GIVEN=yes"}})
	want.Equal(t, plan.steps[3].Run.Args, []string{"ls", "$TOP"})
}

func TestWhatWouldBuildDifferentlyIsRefused(t *testing.T) {
	for line, reason := range map[string]string{
		"FROM y": "2 FROM lines", "COPY --from=y a /": "--from", "ADD https://a.example/a /": "neither downloads", "ADD a.tar.gz /": "unpacks",
		"RUN --mount=type=secret,id=a true": "type=secret", "RUN --network=none true": "no flag", "ONBUILD RUN true": "not supported",
		"COPY --chmod=u+x a /": "octal", "RUM true": "line 2", "RUN []": "no command", "ADD dist/* /": "unpacks",
	} {
		_, err := planOf(t, "FROM x\n"+line)
		want.Error(t, err, reason)
	}
	_, err := planOf(t, "FROM x\nADD a dist /\nRUN --mount=type=cache,target=/a true\nEXPOSE 80")
	want.NoError(t, err)
}

func TestTheCacheDropsWhatWasUnusedLongestAndNothingKept(t *testing.T) {
	const size = 1 << 20
	cache := Cache{Dir: t.TempDir(), Kept: t.TempDir(), Limit: 3*size + size/2}
	fill := func(dir string) error { return os.WriteFile(dir+"/file", bytes.Repeat([]byte("a"), size), 0o600) }
	want.NoError(t, fill(cache.Kept))
	for age, key := range []string{"unused", "used"} {
		want.NoError(t, cache.Put(key, fill))
		want.NoError(t, os.Chtimes(cache.path(key), time.Time{}, time.Now().Add(-time.Duration(age+1)*time.Hour)))
	}
	cache.Find("used")
	want.NoError(t, cache.Put("new", fill))
	want.Error(t, cache.Put("failed", func(string) error { return io.ErrUnexpectedEOF }), "EOF")
	for key, expected := range map[string]bool{"unused": false, "used": true, "new": true, "failed": false} {
		_, found := cache.Find(key)
		want.Equal(t, found, expected)
	}
	want.Equal(t, cache.Room() > 2*size && cache.Room() <= 2*size+size/2, true)

	cache.Limit *= 100
	for _, count := range []int{2, 1} {
		cache.trimTo(count)
		want.Equal(t, len(fixture.Must(os.ReadDir(cache.Dir))), count)
	}
}

func TestOutputBecomesShortLinesOfText(t *testing.T) {
	var lines []string
	w := newLineWriter(func(line string) { lines = append(lines, strings.TrimSpace(line)) })
	for _, part := range []string{"one\r\ntw", "o\n10%\r99%\n\x1b[2J\n", strings.Repeat("a", 3*maxLine), "\nlast"} {
		fixture.Must(io.WriteString(w, part))
	}
	w.Close()
	fixture.Must(io.WriteString(w, "late\n"))
	want.Equal(t, lines, []string{"one", "two", "99%", `\x1b[2J`, strings.Repeat("a", maxLine), "last"})
}
