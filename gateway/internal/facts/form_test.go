package facts

import (
	"encoding/json"
	"io"
	"mime/multipart"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"postern/policy"
	"postern/test/fixture"
	"postern/test/want"
)

var (
	asPairs = headers("Content-Type", urlEncoded)
	asParts = headers("Content-Type", multipartForm+"; boundary=B")
)

// parts takes what follows "form-data; " in each.
func parts(each ...string) string {
	var body strings.Builder
	for _, part := range each {
		body.WriteString("--B\r\nContent-Disposition: form-data; " + part + "\r\n")
	}
	return body.String() + "--B--\r\n"
}

func TestFormsAreRead(t *testing.T) {
	for _, c := range []struct {
		header     http.Header
		body, form string
	}{
		{asPairs, "a=1&b=x+%C3%A9%3B%0A&a=2&&c", `{"a":["1","2"],"b":["x é;\n"],"c":[""]}`},
		{asPairs, "u%5Bx%5D=1&u[y][]=2&_method=post&_charset_=UTF-8", `{"u[x]":["1"],"u[y][]":["2"],"_method":["post"],"_charset_":["UTF-8"]}`},
		{headers("Content-Type", "Application/X-WWW-Form-Urlencoded; charset=UTF-8"), "&", `{}`},
		{asParts, parts(), `{}`},
		{asParts, parts("name=\"a\"\r\n\r\n1\r\n2", "name=\"a\"; filename=\"é f.bin\"\r\nContent-Type: image/png\r\n\r\n\xff\x00", "name=\"e\"; filename=\"\"\r\n\r\n"),
			`{"a":["1\r\n2",{"filename":"é f.bin","size":2}],"e":[{"filename":"","size":0}]}`},
		{asParts, parts("name=a; filename=f.txt; filename*=utf-8''f.txt\r\nContent-Length: 1\r\n\r\nx"), `{"a":[{"filename":"f.txt","size":1}]}`},
	} {
		for _, need := range []policy.BodyFacts{policy.BodyForm, policy.BodyJSONOrForm} {
			got, err := read(t, post("/api"), c.header, c.body, need)
			want.NoError(t, err)
			want.Equal(t, string(got[0].Form)+string(got[0].JSON), c.form)
		}
	}
}

func TestFormsThatServersCouldReadInTwoWaysAreRefused(t *testing.T) {
	refused := func(header http.Header, body, cause string) {
		t.Helper()
		in := post("/api")
		in.Query = map[string][]string{"InURL": {"1"}}
		_, err := read(t, in, header, body, policy.BodyJSONOrForm)
		wantError(t, body, err, cause)
	}
	for body, cause := range map[string]string{
		"a=1;hunter2=2": "semicolon", "a=%zzhunter2": "%25", "a=%4": "%25", "a=%ff": "UTF-8",
		"a=1&A=2": "the same", "a.b=1&a_b=2": "the same", "a=1&a[]=2": "the same", "a[x]=1&a[X]=2": "the same",
		"a%00b=1": "name", "+a=1": "name", "[a]=1": "name", "a]=1": "name", "a[b=1": "name", "=1": "name", "\uFEFFa=1": "name",
		"inurl=2": "query", "_method=DELETE": "_method", ".method=DELETE": "_method", "_charset_=utf-7": "charset",
		`{"a":"&b=2&"}`: "for a form", strings.Repeat("a&", maxFormValues+1): "at most",
	} {
		refused(asPairs, body, cause)
	}
	field := "name=\"a\"\r\n\r\nhunter2"
	for body, cause := range map[string]string{
		"x\r\n" + parts(field):                                               "boundary",
		parts(field) + parts(field):                                          "boundary",
		strings.TrimSuffix(parts(field), "--\r\n"):                           "boundary",
		strings.ReplaceAll(parts(field), "\r", ""):                           "boundary",
		parts(field + "\n--B\nContent-Disposition: form-data; " + field):     "boundary",
		parts(`name="b"; ` + field):                                          "Content-Disposition",
		parts("name*=utf-8''b\r\n\r\n"):                                      "Content-Disposition",
		parts("name=\"\\a\"\r\n\r\n"):                                        "Content-Disposition",
		parts("name=\"a\"; filename=\"; name=b\"\r\n\r\n"):                   "Content-Disposition",
		parts("name=\"b\"\r\ncontent-disposition: form-data; " + field):      "repeated",
		parts("name=\"a\"\r\n ; filename=b\r\n\r\n"):                         "unusual",
		parts("name=a\r\nContent-Transfer-Encoding: base64\r\n\r\neA=="):     "transfer encoding",
		parts("name=a\r\nContent-Type: multipart/mixed; boundary=C\r\n\r\n"): "parts of its own",
		parts("name=a\r\nContent-Length: 1\r\n\r\nxy"):                       "unusual",
		parts("name=a\r\nContent-Type: text/plain; charset=utf-16\r\n\r\n"):  "charset",
		parts("name=a; filename=\"\"\r\n\r\nx"):                              "empty name",
		parts("name=a; filename=b; filename*=utf-8''c\r\n\r\nx"):             "two different names",
	} {
		refused(asParts, body, cause)
	}
	for parameters, cause := range map[string]string{"": "boundary", "; boundary=B; boundary=C": "malformed", `; a="boundary=C"; boundary=B`: "boundary", "; boundary*=utf-8''B": "boundary"} {
		refused(headers("Content-Type", multipartForm+parameters), parts(field), cause)
	}
	refused(headers("Content-Type", urlEncoded, "Content-Type", "application/json"), "a=1", "repeated")
	refused(headers("Content-Type", urlEncoded+"; charset=ibm037"), "a=1", "charset")
	refused(headers("Content-Type", urlEncoded, "Content-Encoding", "gzip"), compress("gzip", "a=1"), "uncompressed")
}

func TestNoBodyFactIsEscapedUnderAGitURL(t *testing.T) {
	for _, need := range []policy.BodyFacts{policy.BodyJSON, policy.BodyGraphQL, policy.BodyMCP, policy.BodyForm, policy.BodyJSONOrForm} {
		for _, path := range []string{"/x/git-upload-pack", "/x/git-upload-archive", "/x/git-receive-pack"} {
			_, err := read(t, post(path), nil, "0000", need)
			want.NoError(t, err)
			for _, header := range []http.Header{nil, asJSON, asPairs} {
				for _, text := range []string{"any text", `{"a":1}`, "&a=1", "PACK"} {
					_, err := read(t, post(path), header, "0000"+text, need)
					wantError(t, text, err, "git")
				}
			}
		}
	}
}

// Whatever is accepted, the standard library reads in the same way.
func FuzzForm(f *testing.F) {
	f.Add("a=1&b=%41+c&a", false)
	f.Add(parts("name=\"a\"\r\n\r\n1", "name=b; filename=\"f\"\r\nContent-Type: a/b\r\n\r\nxy"), true)
	f.Fuzz(func(t *testing.T, body string, isMultipart bool) {
		got, err := read(t, post("/api"), map[bool]http.Header{false: asPairs, true: asParts}[isMultipart], body, policy.BodyForm)
		if err != nil || body == "" {
			return
		}
		var ours map[string][]json.RawMessage
		want.NoError(t, json.Unmarshal(got[0].Form, &ours))
		for name, values := range standardForm(t, body, isMultipart) {
			want.Equal(t, len(ours[name]), len(values))
			for i, value := range values {
				text := "a file"
				_ = json.Unmarshal(ours[name][i], &text)
				want.Equal(t, text, value)
			}
			delete(ours, name)
		}
		want.Equal(t, len(ours), 0)
	})
}

func standardForm(t *testing.T, body string, isMultipart bool) url.Values {
	if !isMultipart {
		return fixture.Must(url.ParseQuery(body))
	}
	values, reader := url.Values{}, multipart.NewReader(strings.NewReader(body), "B")
	for {
		part, err := reader.NextPart()
		if err != nil {
			want.Error(t, err, "EOF")
			return values
		}
		content := fixture.Must(io.ReadAll(part))
		if header := part.Header.Get("Content-Disposition"); disposition.FindStringSubmatch(header)[3] != "" {
			content = []byte("a file")
		}
		values.Add(part.FormName(), string(content))
	}
}
