package gateway_test

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/hex"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/golang-jwt/jwt/v5"

	"postern/gateway/credential"
	"postern/test/fixture"
	"postern/test/want"
)

func basic(login string) string { return "Basic " + base64.StdEncoding.EncodeToString([]byte(login)) }

func TestEachPlaceGetsTheSecret(t *testing.T) {
	for name, c := range map[string]struct {
		change     func(*credential.Spec)
		send, sees string
	}{
		"placeholder":  {nil, "Bearer ?", "Bearer " + secret},
		"inside Basic": {nil, "basic", basic("me:" + secret)},
		"header":       {func(s *credential.Spec) { s.Env, s.Header = "", "X-Token" }, "", "X-Token:[" + secret},
		"Basic":        {func(s *credential.Spec) { s.Env, s.Basic = "", &credential.Basic{Username: "ci"} }, "", basic("ci:" + secret)},
		"query":        {func(s *credential.Spec) { s.Env, s.Query = "", "api_key" }, "", "/?a=1&api_key=" + secret},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			origin := w.http1("a.example", fixture.Echo)
			w.bind("a.example", c.change)
			w.allow("a.example").client = w.newClient(false)
			headers := []string{"Connection", "Authorization, X-Token"}
			if c.send == "basic" {
				headers = append(headers, "Authorization", basic("me:"+w.placeholder()))
			} else if c.send != "" {
				headers = append(headers, "Authorization", "Bearer "+w.placeholder())
			}
			got := w.get("https://a.example/?a=1", headers...)
			w.expect(got, 200)
			want.Has(t, fmt.Sprint(origin.Last()), c.sees)
			want.Lacks(t, got.body, secret, basic("me:"+secret), basic("ci:"+secret))
		})
	}
}

func TestASecretGoesOnlyWhereItIsBound(t *testing.T) {
	w := newWorld(t)
	bound, plain, other := w.https("a.example", fixture.Echo), w.http("a.example", fixture.OK), w.https("b.example", fixture.OK)
	w.bind("a.example", func(s *credential.Spec) { s.Methods, s.Paths = []string{"GET", "POST"}, []string{"/repos/**"} })
	w.start(allowAll + "withhold contains `token` if input.path == `/repos/withheld`")
	auth := []string{"Authorization", "Bearer " + w.placeholder()}
	w.expect(w.get("http://a.example/repos/x", auth...), 403, "plain HTTP")
	w.expect(w.get("https://b.example/repos/x", auth...), 200)
	for _, got := range []answer{w.get("https://a.example/user", auth...), w.do("PUT", "https://a.example/repos/x", "", auth...), w.get("https://a.example/repos/withheld", auth...)} {
		w.expect(got, 200, w.placeholder())
	}
	want.Lacks(t, fmt.Sprint(bound.Seen(), plain.Seen(), other.Seen()), secret)
	w.expect(w.post("https://a.example/repos/x", "body "+w.placeholder(), auth...), 200, "body "+w.placeholder())
	want.Equal(t, bound.Last().Header.Get("Authorization"), "Bearer "+secret)
}

func TestPlainHTTPAndForeignKeysNeedTheCredentialsConsent(t *testing.T) {
	for consent, status := range map[bool]int{false: 403, true: 200} {
		w := newWorld(t)
		w.https("a.example", fixture.OK)
		w.http("a.example", fixture.OK)
		w.bind("a.example", func(s *credential.Spec) { s.AllowHTTP, s.AllowForeignKeys = consent, consent })
		w.allow("a.example")
		for _, got := range []answer{
			w.get("http://a.example/", "Authorization", "Bearer "+w.placeholder()), w.get("https://a.example/", "Authorization", "Bearer their-own"),
			w.get("https://a.example/", "X-Api-Key", "their-own"), w.get("https://a.example/?access_token=their-own"),
			w.get("https://a.example/", "Authorization", basic("them:their-own")),
		} {
			w.expect(got, status)
		}
	}
}

func TestEchoesAreScrubbedInEveryForm(t *testing.T) {
	w, next := newWorld(t), make(chan string)
	w.https("a.example", func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/stream" {
			drip(next)(w, r)
			return
		}
		w.Header().Set("X-Echo", "key "+secret)
		w.Header().Set("Content-Encoding", "gzip")
		_, _ = w.Write(fixture.Gzip([]byte("before " + secret + " after")))
	})
	w.bind("a.example", nil)
	w.allow("a.example").client.Transport.(*http.Transport).DisableCompression = false
	got := w.get("https://a.example/")
	w.expect(got, 200, "before ", " after")
	want.Has(t, got.header.Get("X-Echo"), "key ")
	want.Lacks(t, got.body+got.header.Get("X-Echo"), secret)

	stream := w.open("https://a.example/stream")
	next <- "data: whole\ndata: " + secret[:9]
	want.Equal(t, fixture.Must(stream.ReadString('\n')), "data: whole\n")
	next <- secret[9:] + "\n"
	want.Lacks(t, fixture.Must(stream.ReadString('\n')), secret[:9], secret[9:])
}

func TestSourcesAreReadAgainAndAFailedOneSendsNothing(t *testing.T) {
	for _, kind := range []string{"file:", "exec:cat "} {
		w, file := newWorld(t), fixture.File(t, "token", "\ufefffirst-value\r\n")
		origin := w.https("a.example", fixture.OK)
		w.bind("a.example", func(s *credential.Spec) { s.From, s.Header, s.TTL = kind+file, "X-Token", 50*time.Millisecond })
		w.expect(w.allow("a.example").get("https://a.example/"), 200)
		want.Equal(t, origin.Last().Header.Get("X-Token"), "first-value")
		want.NoError(t, os.WriteFile(file, []byte("the-second-value"), 0o600))
		fixture.Eventually(t, "the new value", func() bool {
			return w.get("https://a.example/").status == 200 && origin.Last().Header.Get("X-Token") == "the-second-value"
		})
		want.NoError(t, os.Remove(file))
		fixture.Eventually(t, "a 502", func() bool { return w.get("https://a.example/").status == 502 })
		for _, seen := range origin.Seen() {
			want.Has(t, seen.Header.Get("X-Token"), "-value")
		}
	}
}

func TestAMissingOrEmptySourceNamesTheCredential(t *testing.T) {
	t.Setenv("EMPTY", " ")
	for _, from := range []string{"env:POSTERN_TEST_UNSET", "env:EMPTY", "file:" + t.TempDir() + "/absent", "exec:false", "exec:true", "pasted-secret"} {
		_, err := credential.Open(t.Context(), map[string]credential.Spec{"deploy": {Hosts: patterns("a.example"), From: from, Env: "T"}}, credential.Options{})
		want.Error(t, err, "credential deploy")
		want.Lacks(t, fmt.Sprint(err), "pasted-secret")
	}
}

func TestOAuth2FetchesOnceForAllWaitingRequests(t *testing.T) {
	for grant, refresh := range map[string]string{"client_credentials": "", "refresh_token": fixture.File(t, "refresh", "refresh-one")} {
		w := newWorld(t)
		api := w.https("a.example", fixture.OK)
		login := w.https("login.example", func(w http.ResponseWriter, r *http.Request) {
			if _, password, _ := r.BasicAuth(); password != secret || r.FormValue("grant_type") != grant {
				w.WriteHeader(http.StatusUnauthorized)
				return
			}
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprint(w, `{"access_token": "minted-token", "token_type": "Bearer", "expires_in": 3600, "refresh_token": "refresh-two"}`)
		})
		w.bind("a.example", func(s *credential.Spec) {
			s.OAuth2 = &credential.OAuth2{TokenURL: "https://login.example/token", ClientID: "id"}
			if refresh != "" {
				s.OAuth2.RefreshToken = "file:" + refresh
			}
		})
		w.allow("a.example")
		var group sync.WaitGroup
		for range 20 {
			group.Go(func() { w.expect(w.get("https://a.example/", "Authorization", "Bearer "+w.placeholder()), 200) })
		}
		group.Wait()
		want.Equal(t, len(login.Seen()), 1)
		want.Equal(t, api.Last().Header.Get("Authorization"), "Bearer minted-token")
		if refresh != "" {
			want.Has(t, string(fixture.Must(os.ReadFile(refresh))), "refresh-two")
		}
	}
}

func TestAFailedRefreshIsA502AndNothingIsSent(t *testing.T) {
	w := newWorld(t)
	api := w.https("a.example", fixture.OK)
	w.https("login.example", func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "bad secret "+secret, http.StatusBadRequest)
	})
	w.bind("a.example", func(s *credential.Spec) {
		s.Env, s.OAuth2 = "", &credential.OAuth2{TokenURL: "https://login.example/token", ClientID: "id"}
	})
	got := w.allow("a.example").get("https://a.example/")
	w.expect(got, 502, "credential token")
	want.Lacks(t, got.body, secret)
	want.Equal(t, len(api.Seen()), 0)
}

func TestAGitHubAppMintsANarrowToken(t *testing.T) {
	w, key := newWorld(t), fixture.Must(rsa.GenerateKey(rand.Reader, 2048))
	api := w.https("api.example", func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/app/installations/7/access_tokens" {
			return
		}
		_, err := jwt.Parse(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), func(*jwt.Token) (any, error) { return &key.PublicKey, nil }, jwt.WithIssuer("42"))
		want.Equal(t, err, nil)
		want.Has(t, string(fixture.Must(io.ReadAll(r.Body))), `"repositories":["site"]`, `"contents":"read"`)
		w.WriteHeader(http.StatusCreated)
		fmt.Fprintf(w, `{"token": "installation-token", "expires_at": %q}`, time.Now().Add(time.Hour).Format(time.RFC3339))
	})
	w.bind("api.example", func(s *credential.Spec) {
		s.From = "file:" + fixture.File(t, "app.pem", string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})))
		s.GitHubApp = &credential.GitHubApp{AppID: "42", InstallationID: 7, Repositories: []string{"site"}, Permissions: map[string]string{"contents": "read"}, APIURL: "https://api.example"}
	})
	w.expect(w.allow("api.example").get("https://api.example/repos/acme/site", "Authorization", "token "+w.placeholder()), 200)
	want.Equal(t, api.Last().Header.Get("Authorization"), "token installation-token")
}

func TestAClientCertificateIsPresentedUnlessWithheld(t *testing.T) {
	w := newWorld(t)
	config := w.ca.TLS("a.example")
	config.ClientAuth, config.ClientCAs = tls.VerifyClientCertIfGiven, w.ca.Pool()
	w.place("a.example", 443, fixture.NewOrigin(t, config, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "certificates: ", len(r.TLS.PeerCertificates))
	}).Addr)
	w.bind("a.example", func(s *credential.Spec) {
		s.Env, s.From, s.ClientCertificate = "", "file:"+fixture.File(t, "client.pem", string(w.ca.LeafPEM("client"))), &credential.ClientCertificate{}
	})
	w.start(allowAll + "withhold contains `token` if input.path == `/public`")
	w.expect(w.get("https://a.example/"), 200, "certificates: 1")
	w.expect(w.get("https://a.example/public"), 200, "certificates: 0")
}

// signedUpload signs as an S3 client does, with a chunked body if streamed.
func signedUpload(keys aws.Credentials, at time.Time, streamed bool) *http.Request {
	chunks := []string{strings.Repeat("a", 9000), "tail", ""}
	body, hash := "whole", fmt.Sprintf("%x", sha256.Sum256([]byte("whole")))
	request := fixture.Must(http.NewRequest(http.MethodPut, "https://s3.example/bucket/key", nil))
	request.ContentLength = int64(len(body))
	if streamed {
		hash, request.ContentLength = "STREAMING-AWS4-HMAC-SHA256-PAYLOAD", 0
		for _, chunk := range chunks {
			request.ContentLength += int64(len(fmt.Sprintf("%x;chunk-signature=%064d\r\n%s\r\n", len(chunk), 0, chunk)))
		}
		request.Header.Set("X-Amz-Decoded-Content-Length", "9004")
	}
	request.Header.Set("X-Amz-Content-Sha256", hash)
	_ = v4.NewSigner().SignHTTP(context.Background(), keys, request, hash, "s3", "eu-west-1", at)
	if _, seed, _ := strings.Cut(request.Header.Get("Authorization"), "Signature="); streamed {
		signer := v4.NewStreamSigner(keys, "s3", "eu-west-1", fixture.Must(hex.DecodeString(seed)))
		body = ""
		for _, chunk := range chunks {
			body += fmt.Sprintf("%x;chunk-signature=%x\r\n%s\r\n", len(chunk), fixture.Must(signer.GetSignature(context.Background(), nil, []byte(chunk), at)), chunk)
		}
	}
	request.Body = io.NopCloser(strings.NewReader(body))
	return request
}

func TestAWSRequestsAreSignedAgainStreamedUploadsToo(t *testing.T) {
	for _, streamed := range []bool{false, true} {
		w, realKeys := newWorld(t), aws.Credentials{AccessKeyID: "AKIAREALREALREAL0001", SecretAccessKey: secret}
		w.https("s3.example", func(w http.ResponseWriter, r *http.Request) {
			right := signedUpload(realKeys, fixture.Must(time.Parse("20060102T150405Z", r.Header.Get("X-Amz-Date"))), streamed)
			if r.Header.Get("Authorization") != right.Header.Get("Authorization") || string(fixture.Must(io.ReadAll(r.Body))) != string(fixture.Must(io.ReadAll(right.Body))) {
				http.Error(w, "SignatureDoesNotMatch", http.StatusBadRequest)
			}
		})
		w.bind("s3.example", func(s *credential.Spec) {
			s.Env, s.AWS = "", &credential.AWS{AccessKeyID: "file:" + fixture.File(t, "id", realKeys.AccessKeyID)}
		})
		w.allow("s3.example")
		env := map[string]string{}
		for _, entry := range w.config.Credentials.GuestEnv() {
			name, value, _ := strings.Cut(entry, "=")
			env[name] = value
		}
		want.Lacks(t, fmt.Sprint(env), secret, realKeys.AccessKeyID)
		w.expect(w.send(signedUpload(aws.Credentials{AccessKeyID: env["AWS_ACCESS_KEY_ID"], SecretAccessKey: env["AWS_SECRET_ACCESS_KEY"]}, time.Now(), streamed)), 200)
		w.expect(w.send(signedUpload(aws.Credentials{AccessKeyID: "AKIATHEIROWNKEY00001", SecretAccessKey: "theirs"}, time.Now(), streamed)), 403)
	}
}
