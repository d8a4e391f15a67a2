package store_test

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"testing"

	"postern/internal/fleet"
	"postern/internal/fleet/store"
	"postern/test/fixture"
	"postern/test/want"
)

func keyOf(letter string) fleet.Key { return fixture.Must(fleet.ParseKey(strings.Repeat(letter, 32))) }

func TestASealedObjectOpensOnlyWholeUnderItsNameAndKey(t *testing.T) {
	ours := store.Sealed{Key: keyOf("a")}
	content := []byte("the key of a CA" + strings.Repeat(" and memory", 1000))
	sealed := fixture.Must(ours.Seal("one", content))
	want.Equal(t, fixture.Must(ours.Unseal("one", sealed)), content)
	want.Equal(t, len(sealed) < len(content)/10, true)
	want.Lacks(t, string(sealed), "the key of a CA")

	_, err := ours.Unseal("two", sealed)
	want.Equal(t, errors.Is(err, store.ErrOtherKey), true)
	_, err = store.Sealed{Key: keyOf("b")}.Unseal("one", sealed)
	want.Equal(t, errors.Is(err, store.ErrOtherKey), true)
	_, err = ours.Unseal("one", fixture.Must(store.Sealed{}.Seal("one", content)))
	want.Error(t, err, "one")
	for at := range sealed {
		changed := bytes.Clone(sealed)
		changed[at] ^= 1
		_, changedErr := ours.Unseal("one", changed)
		_, cutErr := ours.Unseal("one", sealed[:at])
		if changedErr == nil || cutErr == nil {
			t.Fatalf("at byte %d, a change gives %v and a cut gives %v", at, changedErr, cutErr)
		}
	}
}

// careless takes every conditional write, as old S3 servers do.
type careless struct{ store.Bucket }

func (c careless) Swap(ctx context.Context, name string, content []byte, _ string) (string, error) {
	return "", c.Put(ctx, name, bytes.NewReader(content))
}

func TestAServerJoinsOnlyItsOwnFleetsStore(t *testing.T) {
	ctx, bucket := t.Context(), inFolder(t)
	ours := store.Sealed{Bucket: bucket, Key: keyOf("a")}
	id := fixture.Must(ours.Join(ctx))
	want.Equal(t, fixture.Must(ours.Join(ctx)), id)
	want.NoError(t, ours.Confirm(ctx, id))

	_, err := store.Sealed{Bucket: bucket, Key: keyOf("b")}.Join(ctx)
	want.Error(t, err, "another fleet key")
	_, err = store.Sealed{Bucket: careless{inFolder(t)}}.Join(ctx)
	want.Error(t, err, "ignores If-Match")
	want.Error(t, store.Sealed{Bucket: inFolder(t), Key: keyOf("a")}.Confirm(ctx, id), "emptied or replaced")
}
