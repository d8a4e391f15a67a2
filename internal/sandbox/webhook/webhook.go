// Package webhook posts alerts and asks approvers, signed as the Standard Webhooks specification says.
package webhook

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	"postern/audit"
	"postern/internal/text"
)

const (
	backlog     = 1024
	postTimeout = 10 * time.Second
	// closeTimeout is how long a dead receiver may hold up the end of a run.
	closeTimeout = 5 * time.Second
	shortestKey  = 16
)

// ReadKey reads a secret: "whsec_" and base64, or else the text itself.
func ReadKey(path string) ([]byte, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	key := bytes.TrimSpace(text.Clean(content))
	if encoded, ok := strings.CutPrefix(string(key), "whsec_"); ok {
		key, err = base64.StdEncoding.DecodeString(encoded)
		if err != nil {
			return nil, fmt.Errorf("%s: what follows whsec_ is not base64", path)
		}
	}
	if len(key) < shortestKey {
		return nil, fmt.Errorf("%s holds fewer than %d bytes: make a secret with `openssl rand -hex 32`", path, shortestKey)
	}
	return key, nil
}

// A Sender posts in the background, in order.
type Sender struct {
	endpoint
	notice func(string)

	queue  chan audit.Record
	done   chan struct{}
	cancel context.CancelFunc
}

// Start returns a sender that must be closed.
func Start(url string, key []byte, client *http.Client, notice func(string)) *Sender {
	ctx, cancel := context.WithCancel(context.Background())
	s := &Sender{endpoint{url, key, client}, notice, make(chan audit.Record, backlog), make(chan struct{}), cancel}
	go func() {
		defer close(s.done)
		for alert := range s.queue {
			if err := s.deliver(ctx, alert); err != nil {
				notice("the webhook missed an alert, which is still in the audit log: " + err.Error())
			}
		}
	}()
	return s
}

// Send never waits. It must not be called after Close.
func (s *Sender) Send(alert audit.Record) {
	select {
	case s.queue <- alert:
	default:
		s.notice("the webhook is too far behind, and misses an alert")
	}
}

// Close delivers what it can in a few seconds.
func (s *Sender) Close() {
	close(s.queue)
	defer s.cancel()
	defer time.AfterFunc(closeTimeout, s.cancel).Stop()
	<-s.done
}

func (s *Sender) deliver(ctx context.Context, alert audit.Record) error {
	m, err := newMessage("postern.alert", alert.Time, alert)
	if err != nil {
		return err
	}
	return retry(ctx, func() error {
		ctx, cancel := context.WithTimeout(ctx, postTimeout)
		defer cancel()
		response, err := s.post(ctx, m)
		if err != nil {
			return err
		}
		response.Body.Close()
		if response.StatusCode/100 != 2 {
			return fmt.Errorf("the receiver answered %d", response.StatusCode)
		}
		return nil
	})
}
