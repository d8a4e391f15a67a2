package credential_test

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"

	"postern/gateway/credential"
	"postern/gateway/internal/memory"
	"postern/test/fixture"
	"postern/test/want"
)

var realKeys = aws.Credentials{AccessKeyID: "ASIAREALREALREAL0001", SecretAccessKey: "real/secret+access+key", SessionToken: "real-session-token=="}

const keyFields = `"AccessKeyId": "ASIAREALREALREAL0001", "SecretAccessKey": "real/secret+access+key", "SessionToken": "real-session-token=="`

func awsSpec(from string, settings credential.AWS) credential.Spec {
	return credential.Spec{Hosts: hosts(target.Host), From: from, AWS: &settings}
}

func openAWS(t *testing.T, settings credential.AWS) *credential.Set {
	return open(t, awsSpec("file:"+fixture.File(t, "keys", "{"+keyFields+"}"), settings))
}

func hexDigest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])
}

// A call is a request that an AWS client makes.
type call struct {
	service, method, target, body string
	header                        http.Header
	unknownLength                 bool
	// signedPath is the path that AWS checks the signature against, if that differs.
	signedPath string
}

// signed returns the call as the SDK signs it.
func (c call) signed(t *testing.T, keys aws.Credentials, at time.Time) *http.Request {
	r := fixture.Must(http.NewRequest(c.method, "https://"+target.Host+c.target, strings.NewReader(c.body)))
	if c.header != nil {
		r.Header = c.header.Clone()
	}
	if c.unknownLength {
		r.ContentLength = -1
	}
	sent := *r.URL
	if c.signedPath != "" {
		r.URL.Path = c.signedPath
	}
	payload := r.Header.Get("X-Amz-Content-Sha256")
	if payload == "" {
		payload = hexDigest(c.body)
	}
	signer := v4.NewSigner(func(o *v4.SignerOptions) { o.DisableURIPathEscaping = c.service == "s3" })
	want.NoError(t, signer.SignHTTP(t.Context(), keys, r, payload, c.service, "eu-west-1", at))
	r.URL = &sent
	return r
}

// attach signs the call as the guest does, by a stale clock, and has the set sign it again.
func (c call) attach(t *testing.T, set *credential.Set, lease *memory.Lease) (*http.Request, error) {
	env := guestEnv(set)
	r := c.signed(t, aws.Credentials{AccessKeyID: env["AWS_ACCESS_KEY_ID"], SecretAccessKey: env["AWS_SECRET_ACCESS_KEY"]}, time.Unix(0, 0))
	return r, set.Plan(r, target).Attach(memory.With(t.Context(), lease), r)
}

// check shows that the call leaves as if the SDK had signed it just now with keys.
func (c call) check(t *testing.T, set *credential.Set, keys aws.Credentials) {
	t.Helper()
	got, err := c.attach(t, set, nil)
	want.NoError(t, err)
	at := fixture.Must(time.Parse("20060102T150405Z", got.Header.Get("X-Amz-Date")))
	want.Equal(t, at.Year() > 1970, true)
	want.Equal(t, got.Header, c.signed(t, keys, at).Header)
	want.Equal(t, got.URL.RequestURI(), fixture.Must(url.Parse("https://"+target.Host+c.target)).RequestURI())
	want.Equal(t, string(fixture.Must(io.ReadAll(got.Body))) == c.body, true)
}

var listTables = call{
	service: "dynamodb", method: "POST", target: "/", body: "{}",
	header: http.Header{"X-Amz-Target": {"DynamoDB_20120810.ListTables"}, "Content-Type": {"application/x-amz-json-1.0"}},
}

func TestSignaturesAreTheSDKs(t *testing.T) {
	set := openAWS(t, credential.AWS{})
	for name, c := range map[string]call{
		"a JSON call":        listTables,
		"no path or body":    {service: "ec2", method: "GET", target: "?Version=1&Action=Describe"},
		"an escaped model":   {service: "bedrock", method: "POST", target: "/model/arn%3Aaws%3Abedrock%2Fv1:0/invoke", body: "{}"},
		"a query":            {service: "execute-api", method: "GET", target: "/a%20b/%E1%88%B4?b=2&a=z&a=y&empty&c=x+y%2B~"},
		"repeated headers":   {service: "es", method: "GET", target: "/", header: http.Header{"X-One": {"b", "a"}, "X-Two": {"a   b"}}},
		"an unknown length":  {service: "lambda", method: "POST", target: "/f", body: strings.Repeat("0123456789", 20_000), unknownLength: true},
		"a whole last block": {service: "lambda", method: "POST", target: "/f", body: strings.Repeat("x", 16<<10), unknownLength: true},
		"a stated digest":    {service: "aoss", method: "PUT", target: "/i", body: "x", header: http.Header{"X-Amz-Content-Sha256": {hexDigest("x")}}},
		"empty segments":     {service: "execute-api", method: "GET", target: "//a//b//", signedPath: "/a/b/"},
		"dot segments":       {service: "execute-api", method: "GET", target: "/../a/./b/../c", signedPath: "/a/c"},
		"only dot segments":  {service: "execute-api", method: "GET", target: "/a/../", signedPath: "/"},
		"an S3 key":          {service: "s3", method: "PUT", target: "/a//../b%20c", body: "x", header: http.Header{"X-Amz-Content-Sha256": {"UNSIGNED-PAYLOAD"}}},
	} {
		t.Run(name, func(t *testing.T) { c.check(t, set, realKeys) })
	}
}

func TestAHeaderThatTheGuestDidNotSignStaysUnsigned(t *testing.T) {
	set := openAWS(t, credential.AWS{})
	r := listTables.signed(t, aws.Credentials{AccessKeyID: guestEnv(set)["AWS_ACCESS_KEY_ID"]}, time.Now())
	r.Header.Set("X-Amz-Acl", "public-read")
	want.NoError(t, set.Plan(r, target).Attach(t.Context(), r))
	want.Has(t, r.Header.Get("Authorization"), realKeys.AccessKeyID, "x-amz-target")
	want.Lacks(t, r.Header.Get("Authorization"), "x-amz-acl")
}

func TestOnlyListedServicesAndRegionsAreSigned(t *testing.T) {
	sts := func(body string) call { return call{service: "sts", method: "POST", target: "/", body: body} }
	identity := sts("Action=GetCallerIdentity&Version=2011-06-15")
	for _, c := range []struct {
		settings credential.AWS
		call     call
		refusal  string
	}{
		{credential.AWS{Services: []string{"DynamoDB"}, Regions: []string{"eu-west-1"}}, listTables, ""},
		{credential.AWS{Services: []string{"s3"}}, listTables, "`aws.services`"},
		{credential.AWS{Regions: []string{"us-east-1"}}, listTables, "`aws.regions`"},
		{credential.AWS{Services: []string{"s3"}}, identity, ""},
		{credential.AWS{}, sts("Action=GetSessionToken&Version=2011-06-15&&"), "only GetCallerIdentity"},
		{credential.AWS{}, sts("Action=GetSessionToken"), "real keys"},
		{credential.AWS{}, call{service: "iam", method: "GET", target: "/?Action=CreateAccessKey"}, "real keys"},
		{credential.AWS{Services: []string{"sts"}}, sts("Action=GetSessionToken"), ""},
	} {
		set := openAWS(t, c.settings)
		if c.refusal == "" {
			c.call.check(t, set, realKeys)
			continue
		}
		r, err := c.call.attach(t, set, nil)
		want.Error(t, err, c.refusal)
		want.Lacks(t, fmt.Sprint(r.Header), realKeys.AccessKeyID, realKeys.SessionToken)
	}
}

func TestABodyToSignIsLeasedUntilItIsSent(t *testing.T) {
	set := openAWS(t, credential.AWS{})
	for _, unknownLength := range []bool{false, true} {
		c := call{service: "lambda", method: "POST", target: "/", body: strings.Repeat("x", 3<<20), unknownLength: unknownLength}
		for _, finish := range []func(io.ReadCloser){
			func(body io.ReadCloser) { _, _ = io.Copy(io.Discard, body) },
			func(body io.ReadCloser) { _ = body.Close() },
		} {
			budget := memory.NewBudget(128<<20, nil)
			r, err := c.attach(t, set, budget.NewLease())
			want.NoError(t, err)
			want.Equal(t, 3<<20 <= budget.Held() && budget.Held() <= 4<<20, true)
			finish(r.Body)
			want.Equal(t, budget.Held(), 0)
		}
		budget := memory.NewBudget(2<<20, nil)
		_, err := c.attach(t, set, budget.NewLease())
		want.Error(t, err, "credential key", "limits.memory")
		want.Equal(t, errors.Is(err, memory.ErrNoRoom), true)
		want.Equal(t, budget.Held(), 0)

		c.body = strings.Repeat("x", 32<<20+1)
		_, err = c.attach(t, set, nil)
		want.Error(t, err, "over 32 MiB")
	}
}

func TestACredentialProcessGivesTheKeysThatItGivesTheSDK(t *testing.T) {
	later := time.Now().Add(time.Hour)
	for _, output := range []string{
		`{"Version": 1, "AccessKeyId": "AKIALONGLIVEDKEY0001", "SecretAccessKey": "long\/lived\u002bsecret"}`,
		`{"Version": 1, ` + keyFields + `, "Expiration": null, "AccountId": "123456789012"}`,
		"{\r\n" + `"Version": 1, ` + keyFields + `, "Expiration": "` + later.In(time.FixedZone("", -7*3600)).Format(time.RFC3339Nano) + "\"\r\n}\r\n",
	} {
		command := "cat " + fixture.File(t, "output", output)
		keys, err := processcreds.NewProvider(command).Retrieve(t.Context())
		want.NoError(t, err)
		listTables.check(t, open(t, awsSpec("exec:"+command, credential.AWS{})), keys)
	}
}

func TestOtherSourcesOfKeys(t *testing.T) {
	file := func(content string) string { return "file:" + fixture.File(t, "source", content) }
	for _, from := range []string{
		file(`{"Credentials": {` + keyFields + `, "Expiration": "2999-01-01T00:00:00+00:00"}, "AssumedRoleUser": {}}`),
		file(`{` + keyFields + `, "Expiration": "2999-01-01T00:00:00+0000"}`),
		file(`{` + keyFields + `, "Expiration": ""}`),
	} {
		listTables.check(t, open(t, awsSpec(from, credential.AWS{})), realKeys)
	}
	parts := credential.AWS{AccessKeyID: file(realKeys.AccessKeyID), SessionToken: file(realKeys.SessionToken)}
	listTables.check(t, open(t, awsSpec(file(realKeys.SecretAccessKey), parts)), realKeys)

	keys := realKeys
	keys.SecretAccessKey = apiKey
	listTables.check(t, open(t, awsSpec(given, parts)), keys)
}

func TestABadCredentialProcessStopsTheStartAndShowsNoKey(t *testing.T) {
	printing := func(output string) string { return "cat " + fixture.File(t, "output", output) }
	for command, cause := range map[string]string{
		printing(realKeys.SecretAccessKey):                                     "`aws.access_key_id`",
		printing(`{` + keyFields):                                              "not the JSON",
		printing(`{"SecretAccessKey": "real/secret+access+key"}`):              "not the JSON",
		printing(`{` + keyFields + `, "Expiration": "2001-01-01T00:00:00Z"}`):  "expired",
		printing(`{` + keyFields + `, "Expiration": "tomorrow"}`):              "Expiration",
		printing(`{"AccessKeyId": "ASIA\nX: y", "SecretAccessKey": "secret"}`): "several lines",
		printing(`{`+keyFields+`}`) + "; exit 3":                               "exit status 3",
	} {
		_, err := credential.Open(t.Context(), map[string]credential.Spec{"key": awsSpec("exec:"+command, credential.AWS{})}, credential.Options{})
		want.Error(t, err, "credential key", cause)
		want.Lacks(t, fmt.Sprint(err), realKeys.SecretAccessKey, realKeys.SessionToken)
	}
}

func TestRenewedKeysSignAndTheOldOnesStayMasked(t *testing.T) {
	path := fixture.File(t, "output", "{"+keyFields+"}")
	spec := awsSpec("exec:cat "+path, credential.AWS{})
	spec.TTL = time.Nanosecond
	set := open(t, spec)
	listTables.check(t, set, realKeys)

	want.NoError(t, os.WriteFile(path, []byte(`{"AccessKeyId": "AKIANEWERKEY", "SecretAccessKey": "newer-secret"}`), 0o600))
	listTables.check(t, set, aws.Credentials{AccessKeyID: "AKIANEWERKEY", SecretAccessKey: "newer-secret"})

	// AWS quotes the key ID and the session token when a signature does not match.
	echoes := []string{realKeys.AccessKeyID, realKeys.SessionToken, "AKIANEWERKEY"}
	recorder := httptest.NewRecorder()
	fmt.Fprint(recorder, "rejected: ", echoes)
	resp := recorder.Result()
	defer resp.Body.Close()
	want.NoError(t, set.Plan(modelCall(), target).Scrub(resp))
	got := string(fixture.Must(io.ReadAll(resp.Body)))
	want.Has(t, got, "rejected: [****")
	want.Lacks(t, got, echoes...)
}
