//go:build linux

package parcel

import (
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"postern/internal/fleet"
	"postern/internal/fleet/store"
	"postern/test/fixture"
	"postern/test/want"
)

func isRoot(path string) bool { return path == "root" }

func newStore(t *testing.T) store.Sealed {
	return store.Sealed{Bucket: fixture.Must(store.Open("file://" + t.TempDir())), Key: fixture.Must(fleet.ParseKey(strings.Repeat("k", 32)))}
}

func newPost(t *testing.T, sealed store.Sealed) *Post { return NewPost(sealed, t.TempDir(), nil) }

func count(t *testing.T, sealed store.Sealed, folder string) int {
	return len(fixture.Must(sealed.Bucket.List(t.Context(), folder, "")))
}

func TestAFolderArrivesWholeAndASharedDiskIsStoredOnce(t *testing.T) {
	sealed := newStore(t)
	files := fixture.Files{"root": "an image", "empty": "", "deep/memory": "start" + strings.Repeat("\x00", 3<<20) + "end" + strings.Repeat("\x00", 1<<20)}
	first := fixture.Must(newPost(t, sealed).Send(t.Context(), files.Write(t, t.TempDir()), isRoot))
	second := fixture.Must(newPost(t, sealed).Send(t.Context(), files.Write(t, t.TempDir()), isRoot))
	want.Equal(t, []int{count(t, sealed, diskFolder), count(t, sealed, blobFolder)}, []int{1, 4})

	receiver, target := newPost(t, sealed), t.TempDir()
	want.NoError(t, receiver.Receive(t.Context(), first, target))
	want.Equal(t, fixture.ReadTree(t, target), files)
	receiver.Discard(t.Context(), first)
	want.Equal(t, []int{count(t, sealed, diskFolder), count(t, sealed, blobFolder)}, []int{1, 2})

	want.NoError(t, receiver.Sweep(t.Context(), nil, time.Now()))
	want.NoError(t, receiver.Sweep(t.Context(), []Parcel{second}, time.Now().Add(2*abandoned)))
	want.NoError(t, newPost(t, sealed).Receive(t.Context(), second, t.TempDir()))
	want.NoError(t, receiver.Sweep(t.Context(), nil, time.Now().Add(2*abandoned)))
	want.Equal(t, count(t, sealed, diskFolder)+count(t, sealed, blobFolder), 0)
}

func TestWhatArrivesMustBeWhatWasSent(t *testing.T) {
	sealed := newStore(t)
	post := newPost(t, sealed)
	ours := fixture.Must(post.Send(t.Context(), fixture.Files{"disk": "ours"}.Write(t, t.TempDir()), isRoot))[0]
	other := fixture.Must(post.Send(t.Context(), fixture.Files{"disk": "else"}.Write(t, t.TempDir()), isRoot))[0]
	want.NoError(t, post.Receive(t.Context(), Parcel{ours}, t.TempDir()))
	for hint, change := range map[string]func(*File){
		"is not what was stored": func(f *File) { f.Object = other.Object },
		"outside its folder":     func(f *File) { f.Path = "../disk" },
		"in a file of 2":         func(f *File) { f.Size = 2 },
	} {
		file := ours
		change(&file)
		want.Error(t, post.Receive(t.Context(), Parcel{file}, t.TempDir()), hint)
	}
}

func TestADamagedCopyOfASharedDiskIsFetchedAgain(t *testing.T) {
	post, source := newPost(t, newStore(t)), fixture.Files{"root": "an image"}.Write(t, t.TempDir())
	sent := fixture.Must(post.Send(t.Context(), source, isRoot))
	want.NoError(t, os.WriteFile(filepath.Join(source, "root"), []byte("AN IMAGE"), 0o600))
	want.Error(t, post.Receive(t.Context(), sent, t.TempDir()), "is not what was stored")
	want.NoError(t, post.Receive(t.Context(), sent, t.TempDir()))
}

// bounded fails the test at a write outside a file of that size.
type bounded struct {
	t    *testing.T
	size int64
}

func (b bounded) WriteAt(data []byte, offset int64) (int, error) {
	if offset < 0 || offset+int64(len(data)) > b.size {
		b.t.Fatalf("%d bytes at %d", len(data), offset)
	}
	return len(data), nil
}

func FuzzBlocksStayWithinTheirFile(f *testing.F) {
	for _, head := range []blockHead{{0, 4}, {62, 4}, {-1, 4}, {1, 1<<63 - 1}} {
		f.Add(append(fixture.Must(binary.Append(nil, binary.BigEndian, head)), "data"...))
	}
	f.Fuzz(func(t *testing.T, blocks []byte) {
		_ = copyBlocks(bounded{t, 64}, bytes.NewReader(blocks), 64) // Most are refused.
	})
}
