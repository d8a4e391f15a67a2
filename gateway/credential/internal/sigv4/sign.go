package sigv4

import (
	"context"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"golang.org/x/sync/semaphore"
)

var (
	// These services sign the path as it is sent. The others sign it
	// normalised, and escaped once more.
	s3Services = []string{"s3", "s3-outposts", "s3-object-lambda", "s3express"}
	slashes    = regexp.MustCompile(`//+`)
)

// A Signer limits the memory that one credential's bodies take.
type Signer struct{ buffers *semaphore.Weighted }

// NewSigner returns a Signer that is safe for concurrent use.
func NewSigner() *Signer { return &Signer{semaphore.NewWeighted(2 * MaxBuffered)} }

// Sign replaces the signature of out, and of each chunk if its body is a signed
// stream. The URL and the body's length stay as they are.
func (s *Signer) Sign(ctx context.Context, signed *Request, out *http.Request, keys Keys, now func() time.Time) (err error) {
	payload := signed.payload
	if payload == "" || signed.identityOnly {
		if payload, err = s.hashBody(ctx, out, signed.identityOnly); err != nil {
			return err
		}
	}
	if signed.payload != "" {
		out.Header.Set(payloadHeader, payload)
	}
	out.Header.Del("X-Amz-Security-Token")

	isS3 := slices.Contains(s3Services, signed.Service)
	view, at := signed.view(out, isS3), now().UTC()
	// A new signer each time: its cache of keys would grow with every region
	// that the guest makes up.
	signer := v4.NewSigner(func(o *v4.SignerOptions) { o.DisableURIPathEscaping = isS3 })
	identity := aws.Credentials{AccessKeyID: keys.ID.Reveal(), SecretAccessKey: keys.Secret.Reveal(), SessionToken: keys.SessionToken.Reveal()}
	if err := signer.SignHTTP(ctx, identity, view, payload, signed.Service, signed.Region, at); err != nil {
		return err
	}
	for _, name := range []string{"Authorization", "X-Amz-Date", "X-Amz-Security-Token"} {
		if value := view.Header.Get(name); value != "" {
			out.Header.Set(name, value)
		}
	}
	// The signer drops a default port from the host that it signs.
	out.Host = view.Host

	if (payload == streaming || payload == streamingTrailer) && out.Body != nil {
		_, seed, _ := strings.Cut(view.Header.Get("Authorization"), "Signature=")
		out.Body, out.GetBody = resignChunks(out.Body, newChain(keys, signed.Authorization, at, seed), payload == streamingTrailer), nil
	}
	return nil
}

// view returns what there is to sign of out. The SDK signs every header that it
// is shown and rewrites the query, so it does not get out itself.
func (s *Request) view(out *http.Request, isS3 bool) *http.Request {
	target := *out.URL
	// The SDK would drop a parameter that has a bare semicolon.
	target.RawQuery = strings.ReplaceAll(target.RawQuery, ";", "%3B")
	if !isS3 && target.Opaque == "" {
		target.Opaque = "//" + target.Host + slashes.ReplaceAllString(target.EscapedPath(), "/")
	}
	view := &http.Request{Method: out.Method, URL: &target, Host: out.Host, Header: http.Header{}}
	if slices.Contains(s.SignedHeaders, "content-length") {
		view.ContentLength = out.ContentLength
	}
	for _, name := range s.SignedHeaders {
		// Only what the guest signed: an unsigned header that AWS would reject
		// does not become valid here.
		if values := out.Header.Values(name); len(values) > 0 && name != "host" {
			view.Header[http.CanonicalHeaderKey(name)] = slices.Clone(values)
		}
	}
	return view
}
