package secrets

import (
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"postern/test/fixture"
	"postern/test/want"
)

// A tally checks that all is given back.
type tally struct{ held, most int64 }

func (m *tally) Take(n int64) error {
	m.held += n
	m.most = max(m.most, m.held)
	return nil
}
func (m *tally) Give(n int64) { m.held -= n }
func (m *tally) Check() error { return nil }

const testLimit = 4 << 20

func find(t testing.TB, f *Finder, text string) string {
	t.Helper()
	meter := new(tally)
	kinds, err := f.Find(meter, testLimit, Text{Bytes: []byte(text)})
	want.NoError(t, err)
	want.Equal(t, meter.held, 0)
	return strings.Join(kinds, " ")
}

// filler is the secret part of the samples, which are put together here so that no scanner takes them for real.
func filler(n int) string { return strings.Repeat("Zq7Xw3", n)[:n] }

func samplePEM() string {
	der := fixture.Must(x509.MarshalPKCS8PrivateKey(ed25519.NewKeyFromSeed([]byte(filler(32)))))
	return string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}))
}

func armored(label, headers string) string {
	return "-----BEGIN " + label + "-----\n" + headers + strings.Repeat(filler(64)+"\n", 3) + "-----END " + label + "-----\n"
}

func samples() [][2]string {
	return [][2]string{
		{privateKey, samplePEM()},
		{privateKey, armored("RSA PRIVATE KEY", "Proc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,0123456789ABCDEF0123456789ABCDEF\n\n")},
		{privateKey, strings.ReplaceAll(armored("EC PRIVATE KEY", ""), "\n", "\r\n")},
		{privateKey, armored("ENCRYPTED PRIVATE KEY", "")},
		{privateKey, armored("PGP PRIVATE KEY BLOCK", "Comment: A. Tester <a@example.test>\n\n")},
		{privateKey, "---- BEGIN SSH2 ENCRYPTED PRIVATE KEY ----\n" + filler(70)},
		{privateKey, "PuTTY-User-Key-File-3: ssh-ed25519\nEncryption: none\nPrivate-Lines: 1\n" + filler(48)},
		{privateKey, "AGE-SECRET-KEY-1" + strings.ToUpper(filler(58))},
		{"anthropic_key", "sk-ant-api03-" + filler(93) + "AA"},
		{"aws_access_key", "AKIA" + strings.ToUpper(filler(16))},
		{"github_token", "ghp_" + filler(36)},
		{"github_token", "github_pat_" + filler(22) + "_" + filler(59)},
		{"gitlab_token", "glpat-" + filler(20)},
		{"google_api_key", "AIza" + filler(35)},
		{"huggingface_token", "hf_" + strings.Repeat("Zq", 17)},
		{"npm_token", "npm_" + filler(36)},
		{"openai_key", "sk-proj-" + filler(74) + "T3BlbkFJ" + filler(74)},
		{"openai_key", "sk-" + filler(20) + "T3BlbkFJ" + filler(20)},
		{"pypi_token", "pypi-AgEIcHlwaS5vcmc" + filler(80)},
		{"slack_token", "xoxb-" + "1234567890-1234567890123-" + filler(24)},
		{"slack_token", "xapp-" + "1-A012345-1234567890-" + filler(64)},
		{"slack_webhook", "https://hooks.slack.com/" + "services/T01234567/B01234567/" + filler(24)},
		{"stripe_key", "sk_live_" + filler(24)},
	}
}

func quoted(text string) string  { return string(fixture.Must(json.Marshal(text))) }
func encoded(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func gzipped(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	w.Comment = "a flag that few programs set"
	fmt.Fprint(w, strings.Repeat("padding ", 50), text)
	w.Close()
	return out.String()
}

func zipped(text string) string {
	var out bytes.Buffer
	w := zip.NewWriter(&out)
	fmt.Fprint(fixture.Must(w.Create("first")), strings.Repeat("padding ", 50))
	fmt.Fprint(fixture.Must(w.Create("second")), strings.Repeat("padding ", 50), text)
	w.Close()
	return out.String()
}

func inLines(text string) string { return regexp.MustCompile(".{76}").ReplaceAllString(text, "$0\r\n") }

var wrappings = map[string]func(string) string{
	"plain":          func(s string) string { return "KEY=" + s + " and more" },
	"JSON":           func(s string) string { return `{"text":` + quoted("a\n"+s+"\nb") + `}` },
	"JSON in JSON":   func(s string) string { return quoted(quoted("a\n" + s)) },
	"PHP's JSON":     func(s string) string { return strings.ReplaceAll(quoted(s), "/", `\/`) },
	"JSON's \\u":     func(s string) string { return strings.NewReplacer("-", `\u002d`, "_", `\u005F`).Replace(quoted(s)) },
	"form":           func(s string) string { return "a=" + url.QueryEscape("x\n"+s) + "&b=c" },
	"JSON in a form": func(s string) string { return "a=" + url.QueryEscape(quoted("x\n"+s)) },
	"path, twice":    func(s string) string { return "/a/" + url.PathEscape(url.PathEscape(s)) },
	"base64":         func(s string) string { return "data: " + encoded(s) },
	"base64 at 1":    func(s string) string { return encoded(" " + s + " x") },
	"base64 at 2":    func(s string) string { return "/a/" + base64.RawURLEncoding.EncodeToString([]byte("a "+s)) },
	"base64 lines":   func(s string) string { return quoted(inLines(encoded(strings.Repeat(" ", 55) + s))) },
	"base64 of JSON": func(s string) string { return url.QueryEscape(encoded(quoted(s))) },
	"gzip in a part": func(s string) string { return "--b\r\n\r\n" + gzipped(s) + "\r\n--b--" },
	"gzip in base64": func(s string) string { return quoted(inLines(encoded(gzipped(s)))) },
	"gzip in a form": func(s string) string { return "a=" + url.QueryEscape(gzipped(s)) + "&b=c" },
	"zip in a path":  func(s string) string { return "/a/" + url.PathEscape(zipped(s)) },
	"zip in gzip":    func(s string) string { return gzipped(zipped(s)) },
	"zip in base64":  func(s string) string { return encoded(zipped(s)) },
}

func TestEachShapeIsFoundAndMaskedInEachWrapping(t *testing.T) {
	f := new(Finder)
	for name, wrap := range wrappings {
		want.Equal(t, find(t, f, wrap("nothing to see, "+filler(90))), "")
		for _, sample := range samples() {
			text := wrap(sample[1])
			if got := find(t, f, text); got != sample[0] {
				t.Errorf("%s, %.30q: found %q", name, sample[1], got)
			}
			clean := string(f.Mask([]byte(text)))
			want.Has(t, clean, masked)
			want.Equal(t, find(t, f, clean), "")
			if !strings.HasPrefix(sample[1], "sk-Z") {
				want.Lacks(t, clean, filler(12))
			}
		}
	}
}

func TestOrdinaryTextHasNoFindings(t *testing.T) {
	random := make([]byte, 3<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(random)
	for _, text := range []string{
		armored("CERTIFICATE", ""), armored("PUBLIC KEY", ""), armored("PGP PUBLIC KEY BLOCK", ""),
		`if strings.HasPrefix(text, "-----BEGIN PRIVATE KEY-----") { return errors.New("this is a key") }`,
		url.QueryEscape("a key starts with -----BEGIN PRIVATE KEY----- and then has many lines of what is called base64 in it"),
		"X-Amz-Credential=AKIA" + strings.ToUpper(filler(16)) + "%2F20260101%2Fus-east-1",
		"ghp_short npm_config_registry hf_hub_download task_test_" + filler(30),
		string(random), encoded(string(random)),
	} {
		if got := find(t, new(Finder), text); got != "" {
			t.Errorf("%.60q: found %q", text, got)
		}
	}
}

func TestOwnPatternsAndPlaceholders(t *testing.T) {
	placeholder := "sk-ant-api03-" + filler(50) + "postern_" + strings.Repeat("0a", 16)
	f := &Finder{
		Patterns:     map[string]*regexp.Regexp{"project": regexp.MustCompile(`(?i)project zeus`), "hex": regexp.MustCompile(`[0-9a-f]{32}`)},
		Placeholders: [][]byte{[]byte(placeholder)},
	}
	for _, text := range []string{"q=Project+Zeus", `"project\u0020zeus"`, gzipped("project zeus"), strings.Repeat(".", stride-4) + "project zeus"} {
		want.Equal(t, find(t, f, text), "project")
	}
	want.Equal(t, string(f.Mask([]byte("a=%41&q=Project+%5Aeus&b"))), "a=%41&q=[masked]&b")
	want.Equal(t, find(t, new(Finder), placeholder), "anthropic_key")
	want.Equal(t, find(t, f, "Bearer "+placeholder+" "+encoded("x:"+placeholder)), "")
	want.Equal(t, find(t, f, "ghp_"+filler(36)+placeholder), "github_token")
}

func TestWhatCannotBeSearchedIsReportedOrRefused(t *testing.T) {
	f := new(Finder)
	want.Equal(t, find(t, f, "--b\r\n\r\n\xfd7zXZ\x00..."), Unreadable)
	want.Equal(t, find(t, f, quoted(encoded("\x28\xb5\x2f\xfd..."))), Unreadable)
	want.Equal(t, find(t, f, "0000PACK\x00\x00\x00\x02\x00\x00\x00\x01damaged"), Unreadable)
	want.Equal(t, find(t, f, "BZh11AY&SY..."), Unreadable)
	deep := "x"
	for range maxDepth + 1 {
		deep = gzipped(deep)
	}
	for _, text := range []string{deep, gzipped(strings.Repeat("x", testLimit))} {
		meter := new(tally)
		_, err := f.Find(meter, testLimit, Text{Bytes: []byte(text)})
		want.Equal(t, errors.Is(err, ErrTooLarge), true)
		want.Equal(t, meter.held == 0 && meter.most < 3*testLimit, true)
		want.Equal(t, string(f.Mask([]byte(text))), masked)
	}
}

// run skips the test if the program is missing.
func run(t *testing.T, dir, input string, command ...string) string {
	if _, err := exec.LookPath(command[0]); err != nil {
		t.Skipf("%s is not installed", command[0])
	}
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Dir = dir
	cmd.Stdin = strings.NewReader(input)
	return string(fixture.Must(cmd.Output()))
}

func TestKeysOfRealPrograms(t *testing.T) {
	dir := t.TempDir()
	want.Equal(t, find(t, new(Finder), run(t, dir, "", "openssl", "ecparam", "-genkey", "-name", "prime256v1")), privateKey)
	run(t, dir, "", "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "id")
	key := string(fixture.Must(os.ReadFile(filepath.Join(dir, "id"))))
	_, withoutLabel, _ := strings.Cut(key, "\n")
	want.Equal(t, find(t, new(Finder), key), privateKey)
	want.Equal(t, find(t, new(Finder), withoutLabel), privateKey)
	want.Equal(t, find(t, new(Finder), string(fixture.Must(os.ReadFile(filepath.Join(dir, "id.pub"))))), "")
}

func TestGitPacksAreSearched(t *testing.T) {
	for _, format := range []string{"sha1", "sha256"} {
		dir := t.TempDir()
		git := func(input string, args ...string) string {
			return run(t, dir, input, append([]string{"git", "-c", "user.name=t", "-c", "user.email=t@example.test"}, args...)...)
		}
		commit := func(text string) {
			want.NoError(t, os.WriteFile(filepath.Join(dir, "file"), []byte(text), 0o600))
			git("", "add", "file")
			git("", "commit", "-qm", "change")
		}
		git("", "init", "-q", "--object-format="+format)
		var lines string
		for i := range 500 {
			lines += fmt.Sprintln("line", i)
		}
		commit(lines)
		commit(lines + "more\n")
		want.Equal(t, find(t, new(Finder), git("HEAD\n", "pack-objects", "--revs", "--stdout", "--delta-base-offset")), "")
		commit(lines + armored("PRIVATE KEY", "") + lines)
		want.Equal(t, find(t, new(Finder), git("HEAD\n^HEAD~\n", "pack-objects", "--revs", "--stdout", "--thin")), privateKey)
	}
}

func TestMaskedJSONKeepsItsStructure(t *testing.T) {
	token := "ghp_" + filler(36)
	document := fmt.Sprintf(`{"id":%[1]q,"a":{%[1]q:1,"%[1]sX":"see %[1]s!"},"lines":%s,"b":"-----BEGIN PRIVATE KEY-----","c":"stays"}`,
		token, fixture.Must(json.Marshal(strings.Split(samplePEM()+"after", "\n"))))
	want.Equal(t, string(new(Finder).MaskJSON([]byte(document), "id")),
		`{"id":"`+token+`","a":{"[masked] 1":1,"[masked] 2":"see [masked]!"},"lines":["[masked]","[masked]","[masked]","after"],"b":"-----BEGIN PRIVATE KEY-----","c":"stays"}`)
}

func TestAStringThatIsTooCostlyIsMaskedAndOthersStay(t *testing.T) {
	document := `["` + strings.Repeat("ghp_", maxMaskingChecks+10) + `","stays","ghp_` + filler(36) + `"]`
	want.Equal(t, string(new(Finder).MaskJSON([]byte(document))), `["[masked]","stays","[masked]"]`)
}

func TestEmptyStringsBuyNoTimeForACostlyOne(t *testing.T) {
	document := `[` + strings.Repeat(`"",`, maxMaskingChecks) + `"` + strings.Repeat("ghp_", maxMaskingChecks+10) + `"]`
	want.Equal(t, bytes.HasSuffix(new(Finder).MaskJSON([]byte(document)), []byte(`"","[masked]"]`)), true)
}

func FuzzFind(f *testing.F) {
	for _, wrap := range wrappings {
		f.Add(wrap(samplePEM()))
	}
	f.Add("PACK\x00\x00\x00\x02\x00\x00\x00\x01\x63\x01\x78\x01\x01\x05\x00\xfa\xff\x01\x01\x81\x00\x05")
	f.Fuzz(func(t *testing.T, text string) {
		finder, meter := new(Finder), new(tally)
		_, _ = finder.Find(meter, testLimit, Text{Bytes: []byte(text)})
		want.Equal(t, meter.held, 0)
		finder.Mask([]byte(text))
		want.Equal(t, json.Valid(finder.MaskJSON([]byte(quoted(text)))), true)
	})
}

func BenchmarkFind(b *testing.B) {
	random := make([]byte, 768<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(random)
	code := strings.Repeat(string(fixture.Must(os.ReadFile("search.go"))), 200)
	for _, c := range [][2]string{{"text", code}, {"json", quoted(code)}, {"form", url.QueryEscape(code)}, {"base64", quoted(encoded(string(random)))}, {"binary", string(random)}} {
		b.Run(c[0], func(b *testing.B) {
			text := Text{Bytes: []byte(c[1])}
			b.SetBytes(int64(len(text.Bytes)))
			for b.Loop() {
				_, err := new(Finder).Find(new(tally), testLimit, text)
				want.NoError(b, err)
			}
		})
	}
}
