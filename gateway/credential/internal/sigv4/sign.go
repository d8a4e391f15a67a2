package sigv4

import (
	"context"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
)

// These services sign the path as it is sent. The others sign it normalised,
// and escaped once more.
var s3Services = []string{"s3", "s3-outposts", "s3-object-lambda", "s3express"}

// Sign replaces the signature of out, and of each chunk if its body is a signed
// stream. The URL and the body's length stay as they are. What is held of the
// body is leased from ctx until it has been read or closed.
func Sign(ctx context.Context, signed *Request, out *http.Request, keys Keys, now func() time.Time) (err error) {
	payload := signed.payload
	if payload == "" || signed.identityOnly {
		payload, err = hashBody(ctx, out, signed.identityOnly)
		if err != nil {
			return err
		}
	}
	if signed.payload != "" {
		out.Header.Set(payloadHeader, payload)
	}
	out.Header.Del("X-Amz-Security-Token")

	isS3 := slices.Contains(s3Services, signed.Service)
	view := signed.view(out, isS3)
	at := now().UTC()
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
		out.Body = resignChunks(ctx, out.Body, newChain(keys, signed.Authorization, at, seed), payload == streamingTrailer)
		out.GetBody = nil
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
		target.Opaque = "//" + target.Host + normalise(target.EscapedPath())
	}
	view := &http.Request{Method: out.Method, URL: &target, Host: out.Host, Header: http.Header{}}
	// Only what the guest signed: an unsigned header that AWS would reject does
	// not become valid here.
	for name := range strings.SplitSeq(s.SignedHeaders, ";") {
		if name == "content-length" {
			view.ContentLength = out.ContentLength
		}
		key := http.CanonicalHeaderKey(name)
		if len(out.Header[key]) > 0 && view.Header[key] == nil && name != "host" {
			view.Header[key] = slices.Clone(out.Header[key])
		}
	}
	return view
}

// normalise removes empty and dot segments, as AWS does before it checks a
// signature. The SDK leaves that to its callers.
func normalise(escapedPath string) string {
	clean := path.Clean("/" + escapedPath)
	if clean != "/" && strings.HasSuffix(escapedPath, "/") {
		return clean + "/"
	}
	return clean
}
