package store

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"strings"
)

const (
	markName   = "fleet"
	markPrefix = "postern store 1 "
)

var markPattern = regexp.MustCompile(`^` + markPrefix + `([A-Z2-7]+)$`)

// ErrUnfit says that a store answers, but must not be used as it is.
var ErrUnfit = errors.New("this store cannot be used")

// Join marks a new store as this fleet's, and returns the id in its mark. It refuses one that ignores conditional writes.
func (s Sealed) Join(ctx context.Context) (id string, err error) {
	write := func(name, version string) error {
		sealed, err := s.Seal(name, []byte(markPrefix+rand.Text()))
		if err == nil {
			_, err = s.Bucket.Swap(ctx, name, sealed, version)
		}
		return err
	}
	const probeName = "probe"
	if err := write(probeName, ""); err != nil && !errors.Is(err, ErrChanged) {
		return "", err
	}
	for _, wrong := range []string{"", strings.Repeat("0", 32)} {
		if err := write(probeName, wrong); err == nil {
			return "", fmt.Errorf("%w: it ignores If-Match or If-None-Match on a write, so two servers could resume one sandbox: upgrade it", ErrUnfit)
		} else if !errors.Is(err, ErrChanged) {
			return "", err
		}
	}
	if err := write(markName, ""); err != nil && !errors.Is(err, ErrChanged) {
		return "", err
	}
	return s.readMark(ctx)
}

func (s Sealed) readMark(ctx context.Context) (id string, err error) {
	sealed, _, err := s.Bucket.Read(ctx, markName)
	if err != nil {
		return "", err
	}
	content, err := s.Unseal(markName, sealed)
	if err != nil {
		return "", fmt.Errorf("%w: it was first used with another fleet key, or with none: use the same one, or another --store", ErrUnfit)
	}
	found := markPattern.FindSubmatch(content)
	if found == nil {
		return "", fmt.Errorf("%w: a newer Postern has written it, so upgrade this one", ErrUnfit)
	}
	return string(found[1]), nil
}

// Confirm makes sure that this is still the store that Join gave id for. Only then does a missing object mean a deleted one.
func (s Sealed) Confirm(ctx context.Context, id string) error {
	present, err := s.readMark(ctx)
	if errors.Is(err, fs.ErrNotExist) || err == nil && present != id {
		return fmt.Errorf("%w: it has been emptied or replaced: bring the old one back, or restart this server", ErrUnfit)
	}
	return err
}
