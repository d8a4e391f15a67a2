// Package sigv4 signs a request again with other AWS keys.
package sigv4

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
)

const (
	payloadHeader = "X-Amz-Content-Sha256"

	unsignedPayload  = "UNSIGNED-PAYLOAD"
	unsignedTrailer  = "STREAMING-UNSIGNED-PAYLOAD-TRAILER"
	streaming        = "STREAMING-AWS4-HMAC-SHA256-PAYLOAD"
	streamingTrailer = streaming + "-TRAILER"

	identityAction, identityVersion = "Action=GetCallerIdentity", "Version=2011-06-15"
)

var (
	authorization = regexp.MustCompile(`^AWS4-HMAC-SHA256 +Credential=([A-Za-z0-9]+)/[0-9]{8}/([a-z0-9_-]{0,64})/([a-z0-9_.-]{1,64})/aws4_request, *` +
		`SignedHeaders=([a-z0-9;_.+*$!#%&'^|~-]+), *Signature=[0-9a-f]{64}$`)
	hexDigest = regexp.MustCompile(`^[0-9a-f]{64}$`)
)

// Authorization is a parsed Authorization header.
type Authorization struct {
	KeyID, Region, Service string
	// SignedHeaders has a semicolon between names.
	SignedHeaders string
}

// ParseAuthorization reads a Signature Version 4 header, and nothing else.
func ParseAuthorization(value string) (auth Authorization, ok bool) {
	if !strings.HasPrefix(value, "AWS4-") {
		return Authorization{}, false
	}
	parts := authorization.FindStringSubmatch(value)
	if parts == nil {
		return Authorization{}, false
	}
	return Authorization{parts[1], parts[2], parts[3], parts[4]}, true
}

// A Request says how the guest signed a request.
type Request struct {
	Authorization
	// payload is the guest's X-Amz-Content-Sha256, or "" if the body has to be read.
	payload      string
	identityOnly bool
}

// Parse reads the headers of r. It fails for what cannot be signed again.
func Parse(r *http.Request) (*Request, error) {
	auth, ok := ParseAuthorization(r.Header.Get("Authorization"))
	if !ok {
		return nil, errors.New("only AWS4-HMAC-SHA256 is signed again: have the client use Signature Version 4 and a regional endpoint")
	}
	signed := &Request{Authorization: auth, payload: r.Header.Get(payloadHeader)}
	switch signed.payload {
	case "", unsignedPayload, unsignedTrailer, streaming, streamingTrailer:
	default:
		if !hexDigest.MatchString(signed.payload) {
			return nil, fmt.Errorf("this kind of %s cannot be signed again: send a whole body or an S3 stream", payloadHeader)
		}
	}
	if signed.payload == "" && r.ContentLength > MaxBuffered {
		return nil, errTooLarge
	}
	return signed, nil
}

// LimitToCallerIdentity reports whether r has the shape of sts:GetCallerIdentity,
// which many tools call first and which hands out nothing. If so, it will be
// signed only if its body turns out to be exactly that call.
func (s *Request) LimitToCallerIdentity(r *http.Request) bool {
	s.identityOnly = s.Service == "sts" && r.Method == http.MethodPost && r.URL.Path == "/" && r.URL.RawQuery == "" &&
		r.ContentLength == int64(len(identityAction+"&"+identityVersion)) && r.Header["X-Amz-Target"] == nil
	return s.identityOnly
}

func isCallerIdentity(body []byte) bool {
	return string(body) == identityAction+"&"+identityVersion || string(body) == identityVersion+"&"+identityAction
}
