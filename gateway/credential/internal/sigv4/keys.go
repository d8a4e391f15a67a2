package sigv4

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"postern/gateway/credential/internal/secret"
)

// renewBefore is how long before their end temporary keys are fetched again.
const renewBefore = time.Minute

// Keys are one identity's. SessionToken may be empty.
type Keys struct{ ID, Secret, SessionToken secret.Value }

// Sources give Keys. If ID is nil, Secret gives all three as JSON.
type Sources struct{ ID, Secret, SessionToken secret.Source }

// Keys returns the current keys.
func (s Sources) Keys(ctx context.Context) (keys Keys, err error) {
	if s.ID == nil {
		return s.fromDocument(ctx)
	}
	keys.ID, err = s.ID.Get(ctx)
	if err != nil {
		return Keys{}, err
	}
	if s.SessionToken != nil {
		keys.SessionToken, err = s.SessionToken.Get(ctx)
		if err != nil {
			return Keys{}, err
		}
	}
	keys.Secret, err = s.Secret.Get(ctx)
	return keys, err
}

func (s Sources) fromDocument(ctx context.Context) (Keys, error) {
	if s.SessionToken != nil {
		return Keys{}, errors.New("`aws.session_token` goes with `aws.access_key_id`: add that, or put all keys in the JSON of `from`")
	}
	keys, expires, err := s.readDocument(ctx)
	if cache, ok := s.Secret.(*secret.Cache); ok && err == nil && !expires.IsZero() && time.Until(expires) < renewBefore {
		cache.Expire()
		keys, expires, err = s.readDocument(ctx)
	}
	if err == nil && !expires.IsZero() && time.Now().After(expires) {
		return Keys{}, errors.New("its AWS keys have expired: renew them at their source")
	}
	return keys, err
}

// readDocument reads what a credential_process or `aws sts assume-role` prints.
func (s Sources) readDocument(ctx context.Context) (keys Keys, expires time.Time, err error) {
	value, err := s.Secret.Get(ctx)
	if err != nil {
		return Keys{}, expires, err
	}
	type document struct {
		AccessKeyID, SecretAccessKey, SessionToken string
		Expiration                                 string
		Credentials                                *document
	}
	doc := &document{}
	err = json.Unmarshal([]byte(value.Reveal()), doc)
	if doc.Credentials != nil {
		doc = doc.Credentials
	}
	if err != nil || doc.AccessKeyID == "" || doc.SecretAccessKey == "" {
		// The decoder's error would quote the input.
		return Keys{}, expires, errors.New("`from` is not the JSON of a credential_process: if it is the secret access key, add `aws.access_key_id`")
	}
	expires, err = parseExpiration(doc.Expiration)
	if err != nil {
		return Keys{}, expires, err
	}
	return Keys{secret.New(doc.AccessKeyID), secret.New(doc.SecretAccessKey), secret.New(doc.SessionToken)}, expires, nil
}

// parseExpiration takes RFC 3339, and the zone without a colon that date and
// strftime print. Keys with no expiration get the zero time.
func parseExpiration(text string) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05Z0700"} {
		if expires, err := time.Parse(layout, text); err == nil {
			return expires, nil
		}
	}
	return time.Time{}, errors.New("the Expiration of its AWS keys is not a time with a zone: have the source print one like 2030-01-02T15:04:05Z")
}
