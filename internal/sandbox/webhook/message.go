package webhook

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

const (
	attempts   = 4
	firstRetry = 250 * time.Millisecond
)

// A message keeps its id through every attempt, so that a receiver can tell a repeat.
type message struct {
	id   string
	body []byte
}

func newMessage[Data any](kind string, at time.Time, data Data) (message, error) {
	body, err := json.Marshal(struct {
		Type      string    `json:"type"`
		Timestamp time.Time `json:"timestamp"`
		Data      Data      `json:"data"`
	}{kind, at, data})
	return message{"msg_" + rand.Text(), body}, err
}

// An endpoint takes signed messages. Its client must follow no redirect.
type endpoint struct {
	url    string
	key    []byte
	client *http.Client
}

func (e endpoint) post(ctx context.Context, m message) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, e.url, bytes.NewReader(m.body))
	if err != nil {
		return nil, errors.New("its URL is not valid")
	}
	now := strconv.FormatInt(time.Now().Unix(), 10)
	mac := hmac.New(sha256.New, e.key)
	fmt.Fprintf(mac, "%s.%s.%s", m.id, now, m.body)
	request.Header = http.Header{
		"Content-Type": {"application/json"}, "Webhook-Id": {m.id}, "Webhook-Timestamp": {now},
		"Webhook-Signature": {"v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil))},
	}
	response, err := e.client.Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return nil, failure.Err // A webhook's URL is often a secret.
	}
	return response, err
}

// A finalError is a failure that another attempt would not mend.
type finalError struct{ error }

// retry returns the last attempt's error.
func retry(ctx context.Context, try func() error) error {
	for attempt := 0; ; attempt++ {
		err := try()
		if err == nil || attempt == attempts-1 || errors.As(err, new(finalError)) {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(firstRetry << attempt):
		}
	}
}
