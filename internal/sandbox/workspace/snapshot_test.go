package workspace_test

import (
	"archive/tar"
	"bytes"
	"encoding/base64"
	"net/url"
	"strings"
	"testing"

	"postern/internal/sandbox/workspace"
	"postern/test/fixture"
	"postern/test/want"
)

func TestAFileThatHoldsASecretStopsTheScan(t *testing.T) {
	const secret = "s3cr3t/v?lue>>>+0123456789"
	scan := func(content files, exclude ...string) error {
		_, err := workspace.Scan(workspace.Options{Dir: content.Write(t, t.TempDir()), Exclude: exclude, Secrets: map[string][]byte{"key": []byte(secret)}})
		return err
	}
	forms := []string{secret, url.QueryEscape(secret), strings.Join(strings.Split(secret, ""), "\x00"), strings.Repeat("x", 1<<20-5) + secret}
	for _, user := range []string{"a:", "ab:", "abc:"} {
		forms = append(forms, base64.StdEncoding.EncodeToString([]byte(user+secret)), base64.URLEncoding.EncodeToString([]byte(user+secret)))
	}
	for _, form := range forms {
		want.Error(t, scan(files{"dir/a": form}), `"dir/a"`, `credential "key"`)
	}
	want.NoError(t, scan(files{"a": secret[1:], "dir/.env": secret}, ".env"))
}

func TestAFileThatChangedAfterTheScanIsNotSent(t *testing.T) {
	dir := files{"a": "harmless"}.Write(t, t.TempDir())
	snapshot := fixture.Must(workspace.Scan(workspace.Options{Dir: dir}))
	files{"a": "a secret"}.Write(t, dir)
	var packed bytes.Buffer
	want.Error(t, snapshot.Pack(&packed), "changed after it was checked")
	want.Lacks(t, packed.String(), "a secret")
}

func TestExcludedFilesAreNeitherWrittenNorDeleted(t *testing.T) {
	before := files{"a.log": "old", "dir/cache/a": "old", "build/a": "old", "gone": "old"}
	dir := before.Write(t, t.TempDir())
	base := fixture.Must(workspace.Scan(workspace.Options{Dir: dir, Exclude: []string{"*.log", "cache/", "/build"}}))
	allowed := files{"cache": "new", "dir/build/a": "new"}
	guest := joined(allowed, files{"a.log": "new", "dir/cache/b": "new"})
	fixture.Must(fixture.Must(workspace.PrepareOut(dir, base, 0)).Apply(bytes.NewReader(guest.Tar())))
	delete(before, "gone")
	want.Equal(t, fixture.ReadTree(t, dir), joined(before, allowed))
}

func TestAResultIsRefusedOnlyPastALimit(t *testing.T) {
	const limit = 1000
	copyOfA := tar.Header{Name: "b", Typeflag: tar.TypeLink, Linkname: "a"}
	for _, c := range []struct {
		within, past []byte
		message      string
	}{
		{pack(tar.Header{Name: "a", Size: limit}), pack(tar.Header{Name: "a", Size: limit + 1}), "--out-limit"},
		{pack(tar.Header{Name: "a", Size: limit / 2}, copyOfA), pack(tar.Header{Name: "a", Size: limit/2 + 1}, copyOfA), "--out-limit"},
		{pack(tar.Header{Name: strings.Repeat("a/", 127) + "a"}), pack(tar.Header{Name: strings.Repeat("a/", 128) + "a"}), "128 deep"},
		{pack(tar.Header{Name: strings.Repeat("a", 4095)}), pack(tar.Header{Name: strings.Repeat("a", 4096)}), "4095 bytes"},
		{pack(tar.Header{Name: "a", Uname: strings.Repeat("a", 60<<10)}), pack(tar.Header{Name: "a", Uname: strings.Repeat("a", 70<<10)}), "64 KiB"},
	} {
		_, err := workspace.Compare(nil, bytes.NewReader(c.within), limit)
		want.NoError(t, err)
		_, err = workspace.Compare(nil, bytes.NewReader(c.past), limit)
		want.Error(t, err, c.message)
	}
}
