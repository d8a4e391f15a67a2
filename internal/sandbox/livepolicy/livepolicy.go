// Package livepolicy loads a policy, and loads it again when its files or its bundle change.
package livepolicy

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"postern/policy"
)

const (
	watchInterval = 250 * time.Millisecond
	defaultPoll   = 30 * time.Second
	maxBundle     = 64 << 20
)

// Config says where a policy comes from.
type Config struct {
	Sources policy.Sources
	// Watch looks at the files a few times a second, which also works through
	// renamed folders, links and network file systems.
	Watch bool
	// BundleURL needs Sources.BundleKey and Client.
	BundleURL string
	Poll      time.Duration
	Client    *http.Client
	// OnlyNewer refuses a signed bundle with an older revision than one that was taken before.
	OnlyNewer bool
}

// A Source keeps the last good policy. It is for one goroutine.
type Source struct {
	config  Config
	current *policy.Policy
	// stamp and etag name the last files and bundle that were tried, good or not.
	stamp, etag string
	offered     []byte
}

// Open loads the first policy. A bundle that cannot be fetched is an error.
func Open(ctx context.Context, config Config) (*Source, error) {
	s := &Source{config: config}
	if config.OnlyNewer && len(config.Sources.BundleKey) == 0 {
		return nil, errors.New("--bundle-only-newer needs --bundle-key: only a signed revision can be trusted")
	}
	if config.Watch {
		_, s.stamp = config.Sources.Scan()
	}
	if config.BundleURL != "" {
		if len(config.Sources.BundleKey) == 0 {
			return nil, errors.New("--bundle-url needs --bundle-key: a bundle from the network must be signed")
		}
		if _, err := s.fetch(ctx); err != nil {
			return nil, err
		}
		s.config.Sources.Bundle = s.offered
	}
	var err error
	s.current, err = s.read(ctx, s.config.Sources)
	return s, err
}

// read loads a policy that may be put in force.
func (s *Source) read(ctx context.Context, sources policy.Sources) (*policy.Policy, error) {
	p, err := policy.Load(ctx, sources)
	if err != nil {
		return nil, err
	}
	// Without the gate, its rule for a registry would let more through than it did.
	if origins := p.Registries(); len(origins) > 0 && len(sources.Registries) == 0 {
		return nil, fmt.Errorf("the archived policy had registries at %s, which an archive cannot set up: give its --registry and --lock flags again", strings.Join(origins, ", "))
	}
	if s.config.OnlyNewer {
		if err := s.admitBundles(p); err != nil {
			return nil, fmt.Errorf("--bundle-only-newer: %w", err)
		}
	}
	return p, nil
}

// First returns the policy that Open loaded. Call it before Follow.
func (s *Source) First() *policy.Policy { return s.current }

// Follow calls apply with each new policy until ctx ends, and failed when the
// old one has to stay. A value on reload makes it look at once.
func (s *Source) Follow(ctx context.Context, reload <-chan struct{}, apply func(*policy.Policy) error, failed func(error)) {
	var watch, poll <-chan time.Time
	if s.config.Watch {
		watch = time.Tick(watchInterval)
	}
	if s.config.BundleURL != "" {
		poll = time.Tick(cmp.Or(s.config.Poll, defaultPoll))
	}
	var settling, reported string
	for {
		var err error
		select {
		case <-ctx.Done():
			return
		case <-reload:
			reported = ""
			err = errors.Join(s.poll(ctx, apply), s.load(ctx, s.config.Sources, apply))
		case <-poll:
			err = s.poll(ctx, apply)
		case <-watch:
			// Half a file may be a valid policy with its deny rules missing, so it must hold still.
			_, stamp := s.config.Sources.Scan()
			settled := stamp == settling
			settling = stamp
			if stamp == s.stamp || !settled {
				continue
			}
			s.stamp, reported = stamp, ""
			err = s.load(ctx, s.config.Sources, apply)
		}
		if err == nil {
			reported = ""
		} else if ctx.Err() == nil && err.Error() != reported {
			reported = err.Error()
			failed(err)
		}
	}
}

func (s *Source) load(ctx context.Context, sources policy.Sources, apply func(*policy.Policy) error) error {
	next, err := s.read(ctx, sources)
	if err == nil && next.Digest() != s.current.Digest() {
		err = apply(next)
	}
	if err == nil {
		s.current, s.config.Sources = next, sources
	}
	return err
}

func (s *Source) poll(ctx context.Context, apply func(*policy.Policy) error) error {
	if s.config.BundleURL == "" {
		return nil
	}
	if changed, err := s.fetch(ctx); !changed {
		return err
	}
	sources := s.config.Sources
	sources.Bundle = s.offered
	return s.load(ctx, sources, apply)
}

func (s *Source) fetch(ctx context.Context) (changed bool, err error) {
	defer func() {
		if failure, ok := errors.AsType[*url.Error](err); ok {
			err = failure.Err // The URL may hold a password or a signature.
		}
		if err != nil {
			err = fmt.Errorf("cannot fetch the bundle at --bundle-url: %w", err)
		}
	}()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.config.BundleURL, nil)
	if err != nil {
		return false, err
	}
	if s.etag != "" {
		request.Header.Set("If-None-Match", s.etag)
	}
	response, err := s.config.Client.Do(request)
	if err != nil {
		return false, err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusNotModified && s.etag != "" {
		return false, nil
	} else if response.StatusCode != http.StatusOK {
		return false, fmt.Errorf("the server answered %d", response.StatusCode)
	}
	bundle, err := io.ReadAll(io.LimitReader(response.Body, maxBundle+1))
	if err != nil {
		return false, err
	} else if len(bundle) == 0 || len(bundle) > maxBundle {
		return false, fmt.Errorf("it is empty, or larger than %d MiB", maxBundle>>20)
	}
	changed = !bytes.Equal(bundle, s.offered)
	s.offered, s.etag = bundle, response.Header.Get("ETag")
	return changed, nil
}
