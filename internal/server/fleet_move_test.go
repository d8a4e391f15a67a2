//go:build linux

package server

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"postern/internal/fleet/parcel"
	"postern/internal/fleet/store"
	"postern/test/fixture"
	"postern/test/want"
)

// A slowStore lets a test come between a server and the store's answers.
type slowStore struct {
	store.Bucket
	// nextSwap, if set, is the error of the next conditional write, which stays in late.
	nextSwap error
	late     func() error
	// afterRead, if set, runs once between a read and its answer.
	afterRead func(name string) error
}

func slowDown(s *Server) *slowStore {
	slow := &slowStore{Bucket: s.fleet.bucket}
	s.fleet.bucket = slow
	return slow
}

func (b *slowStore) Swap(ctx context.Context, name string, content []byte, version string) (string, error) {
	err := b.nextSwap
	if err == nil {
		return b.Bucket.Swap(ctx, name, content, version)
	}
	b.nextSwap = nil
	b.late = func() error {
		_, err := b.Bucket.Swap(context.Background(), name, content, version)
		return err
	}
	return "", err
}

func (b *slowStore) Read(ctx context.Context, name string) ([]byte, string, error) {
	content, version, err := b.Bucket.Read(ctx, name)
	if between := b.afterRead; between != nil {
		b.afterRead = nil
		err = errors.Join(err, between(name))
	}
	return content, version, err
}

const sampleID = "a-stored"

// fetchSample does the last step of taking the sample's stored sandbox.
func fetchSample(t *testing.T, s *Server) error {
	dir, c := s.store.path(partialFolder, "fetched"), fixture.Must(s.fleet.readClaim(t.Context(), sampleID))
	fixture.Files{"memory": "fetched"}.Write(t, dir)
	r := c.shelf.Record
	r.Hold = "NEW"
	return s.keepAndClaim(dir, &r, c)
}

func TestAClaimThatArrivesLateLosesNoSandbox(t *testing.T) {
	for _, answer := range []error{context.DeadlineExceeded, store.ErrChanged} {
		s := memberOf(t, copyOfSampleStore(t))
		slow := slowDown(s)
		slow.nextSwap = answer
		want.Equal(t, fetchSample(t, s) != nil, true)
		want.Equal(t, fixture.Must(s.lookUp(t.Context(), sampleID, nil)).away.Load(), true)
		want.Equal(t, s.holds(sampleID), false)
		want.Equal(t, errors.Is(slow.late(), store.ErrChanged), true)
		expectSampleIsWhole(t, s.fleet)
	}

	s := memberOf(t, copyOfSampleStore(t))
	slow := slowDown(s)
	slow.nextSwap = context.DeadlineExceeded
	want.Error(t, fetchSample(t, s), "deadline")
	want.NoError(t, slow.late())
	want.Equal(t, fixture.Must(s.lookUp(t.Context(), sampleID, nil)).away.Load(), false)
}

func TestACopyThatLostTheRaceDoesNotAnswerForTheSandbox(t *testing.T) {
	dir := copyOfSampleStore(t)
	loser, winner := memberOf(t, dir), memberOf(t, dir)
	winner.name, winner.fleet.instance = "b", "B"
	want.NoError(t, winner.beat(t.Context()))
	slowDown(loser).nextSwap = context.DeadlineExceeded
	want.Error(t, fetchSample(t, loser), "deadline")
	want.NoError(t, fetchSample(t, winner))
	_, err := loser.lookUpForTraffic(t.Context(), sampleID)
	want.Error(t, err, "on the server b")
	want.Equal(t, fixture.Must(winner.lookUpForTraffic(t.Context(), sampleID)) == winner.find(sampleID), true)
}

func TestASandboxThatIsStoredDuringALookUpIsFound(t *testing.T) {
	s := memberOf(t, t.TempDir())
	content := shelf{Version: shelfVersion, Record: record{ID: "a-leaving"}}
	version := fixture.Must(s.writeClaim(store.Running, content, ""))
	_, err := s.lookUp(t.Context(), "a-leaving", nil)
	want.Equal(t, errors.Is(err, errGone), true)
	slowDown(s).afterRead = func(string) error {
		_, err := s.writeClaim(store.Stored, content, version)
		return err
	}
	want.Equal(t, fixture.Must(s.lookUp(t.Context(), "a-leaving", nil)).away.Load(), true)
}

func TestAnOutageOfTheStoreIsNoServersDeath(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "store")
	want.NoError(t, os.Mkdir(dir, 0o700))
	asked, holder := memberOf(t, dir), memberOf(t, dir)
	holder.name, holder.fleet.instance = "b", "B"
	want.NoError(t, holder.beat(t.Context()))
	fixture.Must(holder.writeClaim(store.Running, shelf{Record: record{ID: "a-moved"}}, ""))
	want.NoError(t, os.Chtimes(filepath.Join(dir, "servers/b"), time.Time{}, time.Now().Add(-time.Minute)))
	ask := func() error {
		_, err := asked.lookUpForTraffic(t.Context(), "a-moved")
		return err
	}
	want.Error(t, ask(), "it was lost")

	want.NoError(t, os.Rename(dir, dir+".away"))
	// The caller has shown no key, so it is not told where the store is.
	want.Equal(t, ask().Error(), errStoreDown.Error())
	want.Error(t, asked.beat(t.Context()), dir)
	want.NoError(t, os.Rename(dir+".away", dir))
	want.NoError(t, asked.beat(t.Context()))
	want.Error(t, ask(), "on the server b")
	asked.fleet.failedAt.Store(new(time.Now().Add(-silence)))
	want.Error(t, ask(), "it was lost")
}

// A silentStore takes an upload and never answers.
type silentStore struct {
	store.Bucket
	begun chan struct{}
}

func (b silentStore) Put(ctx context.Context, _ string, _ io.Reader) error {
	close(b.begun)
	<-ctx.Done()
	return ctx.Err()
}

func TestATransferEndsWhenTheStoreHasStoppedAnswering(t *testing.T) {
	s := memberOf(t, copyOfSampleStore(t))
	want.NoError(t, fetchSample(t, s))
	silent := silentStore{s.fleet.bucket, make(chan struct{})}
	s.fleet.post = parcel.NewPost(store.Sealed{Bucket: silent}, t.TempDir(), nil)
	ended := make(chan error, 1)
	go func() {
		_, err := s.shelve(pausedFolder, s.find(sampleID).record.Load())
		ended <- err
	}()
	<-silent.begun
	s.fleet.isUp.Store(false)
	select {
	case err := <-ended:
		t.Fatalf("one failed beat ended it: %v", err)
	case <-time.After(tendInterval * 3 / 2):
	}
	s.fleet.beatenAt.Store(new(time.Now().Add(-outage)))
	fixture.Eventually(t, "the end of the transfer", func() bool { return len(ended) == 1 })
}

func TestAPauseBehindADrainIsSentElsewhere(t *testing.T) {
	pause := func(r record) error { return new(Server).pause(newBox(r), true, withinLimit) }
	want.Equal(t, asFault(pause(record{})).Code, http.StatusConflict)
	want.Equal(t, errors.Is(pause(record{Moved: 60}), errDraining), true)
}

func TestASweepKeepsTheClaimOfALongRun(t *testing.T) {
	dir := t.TempDir()
	s := memberOf(t, dir)
	fixture.Must(s.writeClaim(store.Running, shelf{Record: record{ID: "a-long"}}, ""))
	want.NoError(t, os.Chtimes(filepath.Join(dir, "sandboxes/a-long"), time.Time{}, time.Now().Add(-2*keptLost)))
	isKept := func() bool {
		want.NoError(t, s.sweepStore(t.Context(), time.Now()))
		_, err := s.fleet.readClaim(t.Context(), "a-long")
		return !errors.Is(err, fs.ErrNotExist)
	}
	want.Equal(t, isKept(), true)
	want.NoError(t, s.fleet.bucket.Put(t.Context(), "servers/a", strings.NewReader("a later process")))
	want.Equal(t, isKept(), false)
}

func TestASweepRemovesNoFileOfAClaimThatItCouldNotRead(t *testing.T) {
	s := memberOf(t, copyOfSampleStore(t))
	slow := slowDown(s)
	slow.afterRead = func(string) error {
		// The sweep's next read is of a snapshot. By then a list has read the claim.
		slow.afterRead = func(string) error { return s.refreshClaims(t.Context()) }
		return errors.New("slow down")
	}
	want.Error(t, s.sweepStore(t.Context(), time.Now().Add(3*24*time.Hour)), "slow down")
	expectSampleIsWhole(t, s.fleet)
}
