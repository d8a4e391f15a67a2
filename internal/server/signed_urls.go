//go:build linux

package server

import (
	"cmp"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"hash"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

var (
	errBadSignature = problem{http.StatusUnauthorized, "invalid signature"}
	// E2B's callers look for these very words.
	errExpiredSignature = problem{http.StatusUnauthorized, "signature is already expired"}

	signedOperations = map[string]string{http.MethodGet: "read", http.MethodHead: "read", http.MethodPost: "write"}
)

// isSigned is true of a file transfer that has a signature in the place of the access token.
func isSigned(r *http.Request) bool {
	return r.URL.Path == "/files" && r.Header.Get(accessTokenHeader) == "" && r.URL.Query().Has("signature")
}

// findSigner returns the sandbox whose token signed r's URL. With E2B_SANDBOX_URL, such a URL names none.
func (s *Server) findSigner(r *http.Request) (*box, error) {
	signed, err := parseSignedURL(r.Method, r.URL.Query())
	if err != nil {
		return nil, err
	}
	if id := r.Header.Get(sandboxHeader); id != "" {
		b, err := s.lookUpForTraffic(r.Context(), id)
		if errors.Is(err, errNotRunning) || err == nil && !signed.isBy(b.record.Load().Token) {
			return nil, errBadSignature
		}
		return b, cmp.Or(err, signed.checkTime(time.Now()))
	}
	for _, b := range s.list() {
		if signed.isBy(b.record.Load().Token) {
			return b, signed.checkTime(time.Now())
		}
	}
	return nil, elsewhere{errBadSignature}
}

// A signedURL allows one operation on one path, as one user. Its signature is the SHA-256 of PATH:OPERATION:USER:TOKEN[:EXPIRY].
type signedURL struct {
	signature string
	// start has hashed what precedes the token, so that a long path costs no more for many sandboxes.
	start hash.Cloner
	// expiry is nil if the URL lasts as long as the sandbox.
	expiry *int64
}

func parseSignedURL(method string, query url.Values) (signedURL, error) {
	operation, user := signedOperations[method], query.Get("username")
	// With a colon in the user, the same text could be split into another path and operation.
	if operation == "" || strings.Contains(user, ":") {
		return signedURL{}, errBadSignature
	}
	signed := signedURL{signature: query.Get("signature"), start: sha256.New().(hash.Cloner)}
	_, _ = io.WriteString(signed.start, query.Get("path")+":"+operation+":"+user+":") // A hash takes every write.
	if query.Has("signature_expiration") {
		expiry, err := strconv.ParseInt(query.Get("signature_expiration"), 10, 64)
		if err != nil {
			return signedURL{}, errBadSignature
		}
		signed.expiry = &expiry
	}
	return signed, nil
}

func (u signedURL) isBy(token string) bool {
	digest, err := u.start.Clone()
	if err != nil {
		return false
	}
	if u.expiry != nil {
		token += ":" + strconv.FormatInt(*u.expiry, 10)
	}
	_, _ = io.WriteString(digest, token) // A hash takes every write.
	expected := "v1_" + base64.RawStdEncoding.EncodeToString(digest.Sum(nil))
	return subtle.ConstantTimeCompare([]byte(u.signature), []byte(expected)) == 1
}

func (u signedURL) checkTime(now time.Time) error {
	if u.expiry != nil && *u.expiry < now.Unix() {
		return errExpiredSignature
	}
	return nil
}
