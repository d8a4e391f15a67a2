package gateway_test

import (
	"encoding/base64"
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"postern/test/fixture"
	"postern/test/want"
)

// Each case has a world of its own, so that it brings the first secret that the sandbox sends.
func TestASecretInAURLStaysOutOfTheLog(t *testing.T) {
	const api = "https://api.test/"
	withPlus := strings.Replace(url.QueryEscape(leakedKey), secretPart+secretPart, secretPart[:30]+"+"+secretPart[:30], 1)
	for name, target := range map[string]string{
		"refused before the search": api + "a/%2e%2e/" + leakedPAT,
		"at another host":           "https://other.test/" + leakedPAT,
		"over several segments":     api + "to/hooks.slack.com/" + "services/T01234567/B01234567/" + secretPart[:24],
		"from the host on":          "https://hooks.slack.com/" + "services/T01234567/B01234567/" + secretPart[:24],
		"base64 with slashes":       api + base64.StdEncoding.EncodeToString([]byte(leakedPAT+"x?")) + secretPart,
		"a plus that is a space":    api + "?key=" + withPlus,
		"where a notice is cut":     api + strings.Repeat("a", 90) + "/" + leakedPAT,
		"a name and its value":      api + "?acme_pass=" + secretPart,
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.https("api.test", fixture.OK)
			w.config.Findings = map[string]*regexp.Regexp{"acme": regexp.MustCompile(`acme_pass=\w+`)}
			w.start(`package postern.http
allow if { input.host == "api.test"; count(input.findings) == 0 }
alert contains "read" if json.marshal(input.query) == ""`)
			w.expect(w.get(api+"plain?a=b"), 200)
			refusal := w.get(target)
			w.expect(refusal, 403)
			want.Lacks(t, refusal.body+w.everythingKept(), secretPart[:12])
			want.Has(t, w.everythingKept(), `"/plain"`)
		})
	}
}

// The AWS SDKs frame uploads so unless they are told otherwise.
func TestFindingsInAWSChunks(t *testing.T) {
	w := newWorld(t)
	w.https("api.test", fixture.OK)
	w.start(denyFindings)
	put := func(coding, text string, header ...string) answer {
		framed := fmt.Sprintf("3;chunk-signature=00\r\n%s\r\n%x\r\n%s\r\n0\r\nx-amz-checksum-crc32:AAAAAA==\r\n\r\n", text[:3], len(text)-3, text[3:])
		return w.do("PUT", "https://api.test/", framed, append(header, "Content-Encoding", coding)...)
	}
	w.expect(put("aws-chunked", "all is well"), 200)
	w.expect(put("gzip,aws-chunked", gzipText("all is well")), 200)
	w.expect(put("aws-chunked", leakedPAT), 403, "github_token in body")
	w.expect(put("aws-chunked", gzipText(leakedKey)), 403, "private_key in body")
	w.expect(put("gzip,aws-chunked", gzipText(leakedKey)), 403, "private_key in body")
	w.expect(put("aws-chunked, gzip", gzipText(leakedKey)), 403, "private_key in body")
	w.expect(put("identity", leakedPAT, "X-Amz-Content-Sha256", "STREAMING-AWS4-HMAC-SHA256-PAYLOAD"), 403, "github_token in body")
	w.expect(w.do("PUT", "https://api.test/", "0\r\n"+gzipText(leakedKey), "Content-Encoding", "aws-chunked"), 403, "private_key in body")
	w.expect(put("compress,aws-chunked", "text"), 403, "Content-Encoding cannot be read")
	w.expect(w.do("PUT", "https://api.test/", "ff\r\nshort", "Content-Encoding", "aws-chunked"), 403, "aws-chunked")
}
