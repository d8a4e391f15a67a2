package store

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"

	"postern/internal/fleet"
)

const (
	// A passphrase here is 256 random bits, so it needs no stretching.
	workFactor = 1
	window     = 1 << 20
)

// ErrOtherKey says that an object was not sealed with this key, under this name.
var ErrOtherKey = errors.New("it was not stored with this fleet key")

// Sealed compresses objects with zstd, and encrypts them with age if Key is set.
// Each name has its own passphrase, so one object cannot stand in for another.
type Sealed struct {
	Bucket Bucket
	Key    fleet.Key
}

func (s Sealed) passphrase(name string) string {
	return hex.EncodeToString(s.Key.Derive("object", name))
}

func compress(to io.Writer, fill func(io.Writer) error) error {
	encoder, err := zstd.NewWriter(to, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(window), zstd.WithZeroFrames(true))
	if err != nil {
		return err
	}
	if err := fill(encoder); err != nil {
		return err
	}
	return encoder.Close()
}

func (s Sealed) seal(name string, to io.Writer, fill func(io.Writer) error) error {
	if !s.Key.IsSet() {
		return compress(to, fill)
	}
	recipient, err := age.NewScryptRecipient(s.passphrase(name))
	if err != nil {
		return err
	}
	recipient.SetWorkFactor(workFactor)
	encrypted, err := age.Encrypt(to, recipient)
	if err != nil {
		return err
	}
	if err := compress(encrypted, fill); err != nil {
		return err
	}
	return encrypted.Close()
}

// uncut renames the error that zstd would take for the end, if it came before a frame.
type uncut struct{ io.Reader }

func (u uncut) Read(p []byte) (int, error) {
	n, err := u.Reader.Read(p)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = errors.New("it is cut off")
	}
	return n, err
}

func (s Sealed) unseal(name string, from io.Reader, read func(io.Reader) error) error {
	if s.Key.IsSet() {
		identity, err := age.NewScryptIdentity(s.passphrase(name))
		if err != nil {
			return err
		}
		identity.SetMaxWorkFactor(workFactor)
		from, err = age.Decrypt(from, identity)
		if _, isOther := errors.AsType[*age.NoIdentityMatchError](err); isOther {
			return fmt.Errorf("%s: %w", name, ErrOtherKey)
		} else if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	decoder, err := zstd.NewReader(uncut{from}, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(window))
	if err != nil {
		return err
	}
	defer decoder.Close()
	if err := read(decoder); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// Seal returns content as it is stored under name.
func (s Sealed) Seal(name string, content []byte) ([]byte, error) {
	var sealed bytes.Buffer
	err := s.seal(name, &sealed, func(w io.Writer) error {
		_, err := w.Write(content)
		return err
	})
	return sealed.Bytes(), err
}

// Unseal is the reverse of Seal.
func (s Sealed) Unseal(name string, sealed []byte) (content []byte, err error) {
	err = s.unseal(name, bytes.NewReader(sealed), func(r io.Reader) (err error) {
		content, err = readAll(name, r)
		return err
	})
	return content, err
}

// Put stores what fill writes, as a stream.
func (s Sealed) Put(ctx context.Context, name string, fill func(io.Writer) error) error {
	reader, writer := io.Pipe()
	filled := make(chan struct{})
	go func() {
		defer close(filled)
		writer.CloseWithError(s.seal(name, writer, fill))
	}()
	err := s.Bucket.Put(ctx, name, reader)
	reader.Close()
	<-filled
	return err
}

// Get has read take an object as a stream. Only a reader that reaches the end knows that nothing was cut off.
func (s Sealed) Get(ctx context.Context, name string, read func(io.Reader) error) error {
	body, err := s.Bucket.Get(ctx, name)
	if err != nil {
		return err
	}
	defer body.Close()
	return s.unseal(name, body, read)
}
