package image

import (
	"crypto/sha512"
	"encoding/base64"
	"encoding/pem"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"postern/test/fixture"
	"postern/test/want"
)

func npmHost(t *testing.T, global, user string) {
	for _, pair := range os.Environ() {
		name, _, _ := strings.Cut(pair, "=")
		if lower := strings.ToLower(name); strings.HasPrefix(lower, "npm_config_") || strings.HasSuffix(lower, "_proxy") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("NPM_CONFIG_GLOBALCONFIG", fixture.File(t, "npmrc", global))
	t.Setenv("NPM_CONFIG_USERCONFIG", fixture.File(t, ".npmrc", user))
}

func TestOnlyNPMsDownloadSettingsCarryOver(t *testing.T) {
	npmHost(t, "registry=https://global.test/\nstrict-ssl=true\n", "\ufeff"+strings.Join([]string{
		"registry = https://user.test/npm/ ; ours", "; @old:registry=https://old.test/", `@acme:registry="https://acme.test/#1"`,
		"//user.test/npm/:_authToken=${NPM_TOKEN}", "//acme.test/:_auth=YTpiYw==", "//unset.test/:_authToken=${UNSET?}",
		"noproxy[]=a.test", "noproxy[]=b.test", "script-shell=/bin/evil", "ignore-scripts=false", "prefix=/home/me",
	}, "\r\n"))
	t.Setenv("NPM_TOKEN", "s3cret")
	t.Setenv("HTTPS_PROXY", "http://general.test")
	t.Setenv("NPM_CONFIG_HTTPS_PROXY", "http://npm.test")
	want.Equal(t, fixture.Must(readHostNPM()).file(), `//acme.test/:_auth="YTpiYw=="
//user.test/npm/:_authToken="s3cret"
@acme:registry="https://acme.test/#1"
https-proxy="http://npm.test"
noproxy="a.test,b.test"
registry="https://user.test/npm/"
strict-ssl="true"
`)
}

func TestNPMIsDownloadedWithTheHostsLoginAndCA(t *testing.T) {
	registry := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		login := r.Header.Get("Authorization")
		if r.URL.Path != "/team/npm/a.tgz" || login != "Bearer right" && login != "Basic YTpi" {
			w.WriteHeader(http.StatusUnauthorized)
		}
		_, _ = io.WriteString(w, "npm")
	}))
	defer registry.Close()
	roots := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: registry.Certificate().Raw}))
	sum := sha512.Sum512([]byte("npm"))
	integrity := base64.StdEncoding.EncodeToString(sum[:])
	download := func(settings, integrity, roots string) error {
		settings = strings.ReplaceAll("registry=https://HOST/team/npm\n"+settings, "HOST", registry.Listener.Addr().String())
		_, err := parseNPMFile(settings).download(t.Context(), "a.tgz", integrity, roots)
		return err
	}
	const token = "//HOST/:_authToken=wrong\n//HOST/team/:_authToken=right"
	for _, login := range []string{token, "//HOST:_auth=YTpi", "//HOST/team/npm/:username=a\n//HOST/team/npm/:_password=Yg=="} {
		want.NoError(t, download(login, integrity, roots))
	}
	want.Error(t, download("//other.test/:_authToken=right\n//HOST/tea:_authToken=right", integrity, roots), "401")
	want.Error(t, download(token, npmIntegrity, roots), "not the file that was published")
	want.Error(t, download(token, integrity, ""), "certificate")
}

func FuzzNPMSettingsKeepOnlyDownloadKeys(f *testing.F) {
	f.Add("registry='a\\nscript-shell=b'\nca[]=\"x\"\nca[]=${HOME}\n")
	f.Fuzz(func(t *testing.T, content string) {
		for line := range strings.Lines(parseNPMFile(content).file()) {
			key, _, _ := strings.Cut(line, `="`)
			want.Equal(t, npmDownloadKey.MatchString(key), true)
		}
	})
}
