package trail

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"postern/audit"
	"postern/internal/fleet"
	"postern/internal/fleet/store"
)

const (
	// A round of copying starts every roundInterval, or after shortestPause if someone waits for it.
	roundInterval = time.Second
	shortestPause = 250 * time.Millisecond
	// Close gives up after closeTries failures, or after closeTimeout.
	closeTries   = 3
	closeTimeout = time.Minute

	// nameFile has the name of the folder's trail. Whoever copies the folder locks it.
	nameFile = "cursors/store/.trail"
)

var (
	errDown   = errors.New("the store is out of reach")
	errClosed = errors.New("the server has stopped copying its records")
)

// Config says what a Copier copies.
type Config struct {
	Bucket store.Bucket
	// Dir is the audit folder, and KeyFile the key that signs it.
	Dir, KeyFile string
	Server       string
	FleetKey     fleet.Key
	// IsUp keeps the copier from a store that is known to be down, or to be another one.
	IsUp   func() bool
	Notice func(string)
}

// A Copier keeps a trail about a second behind its folder. It reads the folder, so the store's speed is nothing to a gateway.
type Copier struct {
	config  Config
	signer  Signer
	sign    func([]byte) []byte
	started time.Time
	lock    *os.File
	cancel  context.CancelFunc
	wake    chan struct{}
	done    chan struct{}

	// These belong to the goroutine that copies. upload is nil until the trail's end is known.
	upload    *upload
	witness   witness
	failure   error
	lastTries int

	mu        sync.Mutex // guards what follows
	flushes   []flush
	callbacks []func()
	// rounds counts those that have begun.
	rounds    uint64
	isClosing bool
}

// A flush waits for the end of a round after the one that was under way.
type flush struct {
	after  uint64
	result chan error
}

// Start returns a copier that must be closed. It does not wait for the store.
func Start(config Config) (*Copier, error) {
	c := &Copier{config: config, started: time.Now().UTC().Truncate(time.Microsecond), wake: make(chan struct{}, 1), done: make(chan struct{})}
	var public ed25519.PublicKey
	var err error
	public, c.sign, err = audit.TrailSigner(config.KeyFile)
	if err != nil {
		return nil, err
	}
	c.signer = newSigner(config.Server, public, config.FleetKey)
	path := filepath.Join(config.Dir, nameFile)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	c.lock, err = os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(c.lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
		c.lock.Close()
		return nil, fmt.Errorf("another server copies the audit folder %s to a store: give this one its own --audit", config.Dir)
	}
	ctx, cancel := context.WithCancel(context.Background())
	c.cancel = cancel
	go c.run(ctx)
	return c, nil
}

// Signer returns the key that signs the trail.
func (c *Copier) Signer() Signer { return c.signer }

// Flush returns once the store has all that was written before the call, or at the first failure.
func (c *Copier) Flush(ctx context.Context) error {
	result := make(chan error, 1)
	c.mu.Lock()
	c.flushes = append(c.flushes, flush{c.rounds, result})
	c.mu.Unlock()
	c.hurry()
	select {
	case err := <-result:
		return err
	case <-c.done:
		return errClosed
	case <-ctx.Done():
		return ctx.Err()
	}
}

// After calls back once the store has all that was written before this call, however long that takes.
func (c *Copier) After(callback func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.callbacks = append(c.callbacks, callback)
}

// Close copies the rest and marks the trail as stopped. Its error says why some may be left.
func (c *Copier) Close() error {
	c.mu.Lock()
	c.isClosing = true
	c.mu.Unlock()
	c.hurry()
	defer c.cancel()
	defer time.AfterFunc(closeTimeout, c.cancel).Stop()
	<-c.done
	c.lock.Close()
	return c.failure
}

func (c *Copier) hurry() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

func (c *Copier) run(ctx context.Context) {
	defer close(c.done)
	var callbacks []func()
	for ctx.Err() == nil {
		began := time.Now()
		c.mu.Lock()
		c.rounds++
		callbacks = append(callbacks, c.callbacks...)
		c.callbacks = nil
		isLast := c.isClosing
		c.mu.Unlock()
		if err := c.round(ctx, isLast); err != nil {
			c.upload = nil
			c.fail(ctx, err)
			continue
		}
		c.succeed()
		for _, callback := range callbacks {
			callback()
		}
		callbacks = nil
		if isLast {
			return
		}
		sleep(ctx, shortestPause-time.Since(began))
		select {
		case <-c.wake:
		case <-time.After(roundInterval - time.Since(began)):
		}
	}
}

func (c *Copier) round(ctx context.Context, isLast bool) error {
	if !c.config.IsUp() {
		return errDown
	}
	if c.upload == nil {
		var err error
		c.upload, err = c.resume(ctx)
		if err != nil {
			return err
		}
	}
	if err := c.upload.collect(ctx); err != nil {
		return err
	}
	seen, hasNews := c.witness.look(ctx, c.config.Bucket, c.signer, c.upload.last.Trail, isLast)
	return c.upload.finish(ctx, seen, hasNews, isLast)
}

func (c *Copier) succeed() {
	if c.failure != nil && !errors.Is(c.failure, errDown) {
		c.config.Notice("the store has all audit records again")
	}
	c.failure = nil
	c.mu.Lock()
	defer c.mu.Unlock()
	var later []flush
	for _, f := range c.flushes {
		if f.after < c.rounds {
			f.result <- nil
		} else {
			later = append(later, f)
		}
	}
	c.flushes = later
}

// fail tells those who wait, and pauses before the next try.
func (c *Copier) fail(ctx context.Context, err error) {
	// The server itself says that the store is down.
	if (c.failure == nil || errors.Is(c.failure, errDown)) && !errors.Is(err, errDown) && ctx.Err() == nil {
		c.config.Notice("audit records do not reach the store, and wait on this disk: " + err.Error())
	}
	if ctx.Err() == nil || c.failure == nil {
		c.failure = err
	}
	c.mu.Lock()
	for _, f := range c.flushes {
		f.result <- fmt.Errorf("its audit records cannot be copied to the store: %w", err)
	}
	c.flushes = nil
	isClosing := c.isClosing
	c.mu.Unlock()
	if !isClosing {
		sleep(ctx, roundInterval)
		return
	}
	c.lastTries++
	if c.lastTries == closeTries {
		c.cancel()
	}
	sleep(ctx, shortestPause)
}

// insist repeats one write until it has happened, so that an outage costs no second copy of anything.
func (c *Copier) insist(ctx context.Context, write func(context.Context) error) error {
	for {
		err := errDown
		if c.config.IsUp() {
			limited, cancel := context.WithTimeout(ctx, callTimeout)
			err = write(limited)
			cancel()
		}
		if err == nil || errors.Is(err, store.ErrChanged) || ctx.Err() != nil {
			return err
		}
		c.fail(ctx, err)
	}
}
