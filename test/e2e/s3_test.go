//go:build linux

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"

	"postern/test/fixture"
	"postern/test/want"
)

const acmeBucket = "acme.s3.eu-west-1.amazonaws.com"

func TestTheRecipeForOneS3Prefix(t *testing.T) {
	w := hostWorld(t)
	w.useSDKs()
	w.env = append(w.env, "AWS_ACCESS_KEY_ID=AKIAREALREALREALREAL", "AWS_SECRET_ACCESS_KEY="+secret)
	var objects sync.Map
	bucket := w.https(acmeBucket, func(out http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPut {
			objects.Store(r.URL.Path, fixture.Must(io.ReadAll(r.Body)))
		} else if content, found := objects.Load(r.URL.Path); found {
			fmt.Fprintf(out, "%s", content)
		}
	})
	w.expect(w.typed(w.recipe("s3-prefix")[0]), 0, "all is well", "the copy got 403")
	want.Equal(t, strings.Join(bucket.Lines(), ", "), "PUT /reports/may.txt, GET /reports/may.txt")
	want.Has(t, bucket.Last().Header.Get("Authorization"), "Credential=AKIAREALREALREALREAL/")
}

// The operations that pass, and then the options of theirs that do not.
const (
	s3Reads = `GetBucketLocation GetObject GetObjectAttributes GetObjectTagging HeadBucket HeadObject
		ListMultipartUploads ListObjectVersions ListObjects ListObjectsV2
		without SSECustomerAlgorithm SSECustomerKey SSECustomerKeyMD5`
	s3Writes = `AbortMultipartUpload CompleteMultipartUpload CopyObject CreateMultipartUpload DeleteObject
		GetBucketLocation HeadBucket ListParts PutObject UploadPart UploadPartCopy
		without ACL BypassGovernanceRetention CopySourceSSECustomerAlgorithm CopySourceSSECustomerKey CopySourceSSECustomerKeyMD5
		GrantFullControl GrantRead GrantReadACP GrantWriteACP MFA ObjectLockEventHold ObjectLockEventHoldDurationDays
		ObjectLockEventHoldDurationYears ObjectLockLegalHoldStatus ObjectLockMode ObjectLockRetainUntilDate
		SSECustomerAlgorithm SSECustomerKey SSECustomerKeyMD5 SSEKMSEncryptionContext SSEKMSKeyId Tagging VersionId WebsiteRedirectLocation`
)

func TestOnlyTheListedOperationsOfS3Pass(t *testing.T) {
	for name, c := range map[string]struct{ rules, key, style, passed string }{
		"read":    {`allow if s3.read("acme", "reports/")`, "reports/a b+c", "virtual", s3Reads},
		"write":   {`allow if s3.write("acme", "reports/")`, "reports/a b+c", "path", s3Writes},
		"outside": {"allow if s3.read(`acme`, `reports`)\nallow if s3.write(`acme`, `reports`)", "reports-old/a", "virtual", "GetBucketLocation HeadBucket without"},
	} {
		t.Run(name, func(t *testing.T) {
			w := hostWorld(t)
			w.useSDKs()
			for _, host := range []string{acmeBucket, strings.TrimPrefix(acmeBucket, "acme.")} {
				w.https(host, func(out http.ResponseWriter, _ *http.Request) { out.WriteHeader(http.StatusNotFound) })
			}
			w.write("s3.rego", "package postern.http\nimport data.postern.lib.s3\n"+c.rules)
			w.write("operations.py", string(fixture.Must(os.ReadFile("testdata/s3_operations.py"))))
			got := w.typed(fmt.Sprintf("postern run --policy s3.rego --env AWS_ACCESS_KEY_ID=a --env AWS_SECRET_ACCESS_KEY=b -- python3 - %q %s <operations.py",
				c.key, c.style))
			w.expect(got, 0)
			want.Equal(t, strings.Fields(got.stdout), strings.Fields(c.passed))
		})
	}
}
