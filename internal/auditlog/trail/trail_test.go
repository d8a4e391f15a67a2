package trail_test

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"postern/audit"
	"postern/internal/auditlog/trail"
	"postern/internal/fleet"
	"postern/internal/fleet/store"
	"postern/test/fixture"
	"postern/test/want"
)

var fleetKey = fixture.Must(fleet.ParseKey(strings.Repeat("k", 32)))

// A flakyStore can lose the answers to segments that it has taken, and refuse heads.
type flakyStore struct {
	store.Bucket
	losesAnswers, refusesHeads atomic.Bool
	writes                     atomic.Int64
}

func (s *flakyStore) Swap(ctx context.Context, name string, content []byte, version string) (string, error) {
	s.writes.Add(1)
	version, err := s.Bucket.Swap(ctx, name, content, version)
	if s.losesAnswers.Load() {
		return "", errors.New("no answer")
	}
	return version, err
}

func (s *flakyStore) Put(ctx context.Context, name string, content io.Reader) error {
	s.writes.Add(1)
	if s.refusesHeads.Load() {
		return errors.New("refused")
	}
	return s.Bucket.Put(ctx, name, content)
}

type world struct {
	t      *testing.T
	dir    string
	bucket *flakyStore
}

func newWorld(t *testing.T) *world {
	t.Parallel()
	return worldAt(t, t.TempDir())
}

func worldAt(t *testing.T, dir string) *world {
	return &world{t, dir, &flakyStore{Bucket: fixture.Must(store.Open("file://" + dir))}}
}

func (w *world) clone() *world {
	dir := w.t.TempDir()
	want.NoError(w.t, os.CopyFS(dir, os.DirFS(w.dir)))
	return worldAt(w.t, dir)
}

// objects finds those below audit/ that match.
func (w *world) objects(pattern string) []string {
	return fixture.Must(filepath.Glob(filepath.Join(w.dir, "audit", pattern)))
}

type server struct {
	*world
	*trail.Copier
	config trail.Config
}

func (w *world) server(name string) *server {
	s := &server{world: w, config: trail.Config{
		Bucket: w.bucket, Dir: w.t.TempDir(), KeyFile: filepath.Join(w.t.TempDir(), "key"), Server: name, FleetKey: fleetKey,
		IsUp: func() bool { return true }, Notice: func(string) {},
	}}
	s.start()
	return s
}

func (s *server) start() {
	copier := fixture.Must(trail.Start(s.config))
	s.Copier = copier
	s.t.Cleanup(func() { _ = copier.Close() })
}

func (s *server) flush() { want.NoError(s.t, s.Flush(s.t.Context())) }

func (s *server) stop() { want.NoError(s.t, s.Close()) }

func (s *server) open(name string) *audit.Stream {
	return fixture.Must(audit.Create(audit.Options{Dir: s.config.Dir, Sandbox: name, KeyFile: s.config.KeyFile, RotateSize: 2000}))
}

func (s *server) write(stream *audit.Stream, records int) {
	for range records {
		want.NoError(s.t, stream.Write(&audit.Record{Kind: audit.KindPhase, Phase: "task"}))
	}
}

// run writes a whole stream of several files, with a body.
func (s *server) run(name string, bodySize int) {
	stream, body := s.open(name), make([]byte, bodySize)
	_, _ = rand.Read(body)
	s.write(stream, 20)
	want.NoError(s.t, stream.Write(&audit.Record{Kind: audit.KindResult, ResponseBody: fixture.Must(stream.StoreBody(body, false))}))
	want.NoError(s.t, stream.Close())
}

// verify returns each stream's state, and then the alterations.
func (w *world) verify(heads ...[]byte) string {
	evidence := fixture.Must(trail.Fetch(w.t.Context(), w.bucket, w.t.TempDir()))
	report := fixture.Must(evidence.Verify(w.t.Context(), audit.VerifyOptions{Keys: []ed25519.PublicKey{trail.FleetPublicKey(fleetKey)}, Heads: heads}))
	var words []string
	for _, s := range report.Streams {
		words = append(words, s.Sandbox+" "+string(s.State))
	}
	for _, finding := range report.Alterations {
		words = append(words, finding.String())
	}
	return strings.Join(words, ", ")
}

// read counts the records that a cache gives, and returns the faults that it names.
func (w *world) read(cache string) (records int, faults string) {
	found := fixture.Must(trail.NewCache(w.bucket, cache).Update(w.t.Context()))
	for _, err := range audit.Read(trail.RecordsIn(cache)) {
		if err == nil {
			records++
		}
	}
	return records, fmt.Sprint(found)
}

func recordsIn(dir string) (records int) {
	for _, err := range audit.Read(dir) {
		if err == nil {
			records++
		}
	}
	return records
}

type follower struct {
	trail.Follower
	mu      sync.Mutex
	records int
	faults  []string
}

func (w *world) follower() *follower {
	f := &follower{}
	f.Bucket = w.bucket
	f.Trusts = func(s trail.Signer) bool { return s.IsTrusted([]ed25519.PublicKey{trail.FleetPublicKey(fleetKey)}) }
	f.Record = func(*audit.Record) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.records++
	}
	f.Fault = func(_ string, finding audit.Finding) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.faults = append(f.faults, finding.String())
	}
	return f
}

func (f *follower) catchUp() (records int, faults string) {
	for isBehind := true; isBehind; {
		isBehind = fixture.Must(f.Poll(context.Background()))
	}
	return f.records, fmt.Sprint(f.faults)
}

func TestManySandboxesShareAFewObjects(t *testing.T) {
	w := newWorld(t)
	a := w.server("a")
	a.stop()
	for i := range 30 {
		a.run(fmt.Sprint("a-", i), 10)
	}
	before := w.bucket.writes.Load()
	a.start()
	a.flush()
	want.Equal(t, w.bucket.writes.Load()-before, 3)
	want.Equal(t, strings.Count(w.verify(), " sealed"), 30)
}

func TestATrailIsASoundFolderWhereverItEnds(t *testing.T) {
	w := newWorld(t)
	a := w.server("a")
	a.stop()
	empty := len(w.objects("segments/a/*/0*"))
	a.run("a-1", 9<<20)
	a.run("a-2", 10)
	a.start()
	a.stop()
	want.Equal(t, w.verify(), "a-1 sealed, a-2 sealed")
	segments := w.objects("segments/a/*/0*")
	want.Equal(t, len(segments) >= empty+3, true)
	want.NoError(t, os.Remove(w.objects("heads/a/*")[0]))
	for n := len(segments) - 1; n > empty; n-- {
		want.NoError(t, os.Remove(segments[n]))
		report := w.verify()
		want.Has(t, report, "a-1 ", "audit/heads/a")
		want.Lacks(t, report, "altered", ".jsonl", "bodies")
	}
}

func TestACopierGoesOnAfterLostAnswersAndACrash(t *testing.T) {
	w := newWorld(t)
	a, live, cache := w.server("a"), w.follower(), t.TempDir()
	stream := a.open("a-1")
	a.write(stream, 3)
	a.flush()
	want.Equal(t, w.verify(), "a-1 running")
	w.read(cache)

	w.bucket.losesAnswers.Store(true)
	a.write(stream, 3)
	want.Error(t, a.Flush(t.Context()), "no answer")
	w.bucket.losesAnswers.Store(false)
	a.flush()

	// The server ends between a segment and its head.
	w.bucket.refusesHeads.Store(true)
	a.write(stream, 20)
	want.Error(t, a.Close(), "refused")
	w.bucket.refusesHeads.Store(false)
	a.start()
	a.run("a-2", 10)
	a.flush()
	want.Equal(t, w.verify(), "a-1 unsealed, a-2 sealed")
	want.NoError(t, stream.Close())
	a.stop()
	want.Equal(t, w.verify(), "a-1 sealed, a-2 sealed")
	want.Equal(t, len(w.objects("heads/a/*")), 1)
	all := fmt.Sprint(recordsIn(a.config.Dir), "[]")
	want.Equal(t, fmt.Sprint(w.read(cache)), all)
	want.Equal(t, fmt.Sprint(live.catchUp()), all)
}

func TestAFolderFromABackupBeginsANewTrail(t *testing.T) {
	w := newWorld(t)
	a, backup := w.server("a"), t.TempDir()
	a.run("a-1", 10)
	a.flush()
	want.NoError(t, os.CopyFS(backup, os.DirFS(a.config.Dir)))
	shared := recordsIn(backup)
	a.run("a-2", 10)
	a.stop()
	first, before := a.config.Dir, fixture.ReadTree(t, w.dir)
	a.config.Dir = backup
	a.run("a-3", 10)
	a.start()
	a.stop()
	after := fixture.ReadTree(t, w.dir)
	for name, content := range before {
		want.Equal(t, after[name] == content, true)
	}
	report := w.verify()
	want.Has(t, report, "a-1 sealed", "a-2 sealed", "a-3 sealed")
	want.Equal(t, strings.Count(report, ","), 2)
	want.Equal(t, fmt.Sprint(w.read(t.TempDir())), fmt.Sprint(recordsIn(first)+recordsIn(backup)-shared, "[]"))
}

func TestAStoreKeepsWhatAServerPrunes(t *testing.T) {
	w := newWorld(t)
	a := w.server("a")
	prune := func() {
		_, _, err := audit.Prune(t.Context(), a.config.Dir, audit.PruneOptions{KeyFile: a.config.KeyFile, Before: time.Now()})
		want.NoError(t, err)
	}
	a.stop()
	a.run("a-1", 10)
	long := a.open("a-2")
	a.write(long, 30)
	prune()
	want.NoError(t, long.Close())
	a.start()
	a.run("a-3", 10)
	a.flush()
	prune()
	a.stop()
	want.Equal(t, w.verify(), "a-1 pruned, a-2 sealed, a-3 sealed")
	_, faults := w.follower().catchUp()
	want.Equal(t, faults, "[]")
}

func TestWhatIsMissingOrChangedInAStoreIsNoticed(t *testing.T) {
	whole := newWorld(t)
	a := whole.server("a")
	a.run("a-1", 10)
	a.flush()
	early := whole.clone()
	a.run("a-2", 10)
	a.flush()
	a.run("a-3", 10)
	a.stop()
	heads := fixture.Must(trail.Heads(t.Context(), whole.bucket))
	want.Has(t, early.verify(heads...), "the given head names")
	b := whole.server("b")
	b.run("b-1", 10)
	b.stop()
	want.Equal(t, whole.verify(heads...), "a-1 sealed, a-2 sealed, a-3 sealed, b-1 sealed")

	edit := func(path string, change func([]byte) []byte) error {
		return os.WriteFile(path, change(fixture.Must(os.ReadFile(path))), 0o600)
	}
	removeA := func(w *world) error {
		return errors.Join(os.RemoveAll(w.objects("segments/a")[0]), os.RemoveAll(w.objects("heads/a")[0]))
	}
	for _, c := range []struct {
		finding   string
		isWatched bool
		change    func(w *world, segments []string) error
	}{
		{"000002: it is missing", true, func(_ *world, s []string) error { return os.Remove(s[1]) }},
		{"it is missing", true, func(_ *world, s []string) error { return os.Remove(s[len(s)-1]) }},
		{"segment 1 is in its place", true, func(_ *world, s []string) error {
			return edit(s[1], func([]byte) []byte { return fixture.Must(os.ReadFile(s[0])) })
		}},
		{"does not match its digest", true, func(_ *world, s []string) error { return edit(s[1], func(c []byte) []byte { return c[:len(c)-1] }) }},
		{"signature does not match", true, func(_ *world, s []string) error {
			return edit(s[1], func(c []byte) []byte { return bytes.Replace(c, []byte(`"seq":2`), []byte(`"seq": 2`), 1) })
		}},
		{"which no server writes", true, func(_ *world, s []string) error { return os.Truncate(s[1], 65<<20) }},
		{"the trail's end may be too", false, func(w *world, _ []string) error { return os.Remove(w.objects("heads/a/*")[0]) }},
		{"of the server a is missing, though the server b saw it", false, func(w *world, _ []string) error { return removeA(w) }},
		{"the trail was rolled back", false, func(w *world, _ []string) error {
			old := os.DirFS(early.dir)
			return errors.Join(removeA(w), os.RemoveAll(w.objects("index/a")[0]), os.CopyFS(w.dir, old))
		}},
		{"the server c is missing", false, func(w *world, _ []string) error {
			fixture.Files{"servers/c": "instance", "audit/segments/c/emptied/.lock": ""}.Write(t, w.dir)
			return os.Chtimes(filepath.Join(w.dir, "servers/c"), time.Time{}, time.Now().Add(-time.Hour))
		}},
		{"which no trusted key vouches for", true, func(w *world, _ []string) error {
			forger := w.server("z")
			forger.stop()
			forger.config.FleetKey = fixture.Must(fleet.ParseKey(strings.Repeat("z", 32)))
			forger.start()
			return forger.Close()
		}},
	} {
		w := whole.clone()
		want.NoError(t, c.change(w, w.objects("segments/a/*/0*")))
		want.Has(t, w.verify(), c.finding)
		if _, faults := w.follower().catchUp(); c.isWatched {
			want.Has(t, faults, c.finding)
		}
	}
}

func TestAFollowerNoticesARecordThatWasChangedOnTheServersDisk(t *testing.T) {
	w := newWorld(t)
	a := w.server("a")
	a.stop()
	a.run("a-1", 10)
	a.run("a-2", 10)
	file := filepath.Join(a.config.Dir, "a-2.jsonl")
	want.NoError(t, os.WriteFile(file, bytes.Replace(fixture.Must(os.ReadFile(file)), []byte("task"), []byte("mask"), 1), 0o600))
	a.start()
	a.stop()
	f := w.follower()
	_, faults := f.catchUp()
	want.Has(t, faults, "a-2.jsonl: record 1")
	want.Equal(t, len(f.faults), 1)
	want.Has(t, w.verify(), "a-1 sealed, a-2 altered")
	want.NoError(t, os.RemoveAll(w.objects("heads/a")[0]))
	_, faults = f.catchUp()
	want.Has(t, faults, "the trail of the server a was removed")
}

func TestAFollowerStartsInTheMiddleOfAStream(t *testing.T) {
	w := newWorld(t)
	a, f := w.server("a"), w.follower()
	stream := a.open("a-1")
	a.write(stream, 30)
	a.flush()
	f.Since = time.Now()
	a.write(stream, 3)
	want.NoError(t, stream.Close())
	a.stop()
	records, faults := f.catchUp()
	want.Equal(t, faults, "[]")
	want.Equal(t, records >= 4 && records < 30, true)
}

func TestACacheReadsOnAfterAHoleAndFollowsTheStore(t *testing.T) {
	w, cache := newWorld(t), t.TempDir()
	a := w.server("a")
	stream := a.open("a-1")
	for range 3 {
		a.write(stream, 2)
		a.flush()
	}
	want.NoError(t, stream.Close())
	a.stop()
	all, segments := recordsIn(a.config.Dir), w.objects("segments/a/*/0*")
	middle := segments[len(segments)-3]
	want.NoError(t, os.Rename(middle, middle+".away"))
	for range 2 {
		records, faults := w.read(cache)
		want.Has(t, faults, "it is missing")
		want.Equal(t, records > 3 && records < all, true)
	}
	want.NoError(t, os.Rename(middle+".away", middle))
	want.Equal(t, fmt.Sprint(w.read(cache)), fmt.Sprint(all, "[]"))
	want.NoError(t, os.Truncate(filepath.Join(trail.RecordsIn(cache), "a-1.jsonl"), 0))
	want.Equal(t, fmt.Sprint(w.read(cache)), fmt.Sprint(all, "[]"))
}

func TestOneSandboxsStreamsAreGatheredFromTheServersOfItsFleet(t *testing.T) {
	w := newWorld(t)
	a, b, c := w.server("a"), w.server("b"), w.server("c")
	a.run("a-1", 10)
	a.run("a-10", 10)
	a.flush()
	b.run("a-1_2", 10)
	b.flush()
	gather := func() (names []string, err error) {
		folders, err := c.Gather(t.Context(), "a-1", fixture.Must(c.Locate(t.Context(), "a-1", true)), t.TempDir())
		for _, folder := range folders {
			for r, err := range audit.Read(folder) {
				want.NoError(t, err)
				if r.Kind == audit.KindSeal {
					names = append(names, r.Sandbox)
				}
			}
		}
		return names, err
	}
	want.Equal(t, fixture.Must(gather()), []string{"a-1", "a-1_2"})
	b.stop()
	b.config.FleetKey = fixture.Must(fleet.ParseKey(strings.Repeat("z", 32)))
	b.start()
	b.flush()
	_, err := gather()
	want.Error(t, err, "does not vouch")
}

func inFakeTime(t *testing.T, test func(*world)) {
	// The compressors are shared, so they must be made outside the fake clock's bubble.
	outside := newWorld(t)
	outside.server("a").stop()
	outside.verify()
	synctest.Test(t, func(t *testing.T) { test(worldAt(t, t.TempDir())) })
}

func TestOnlyAServerThatEndsWithoutADrainFallsSilent(t *testing.T) {
	inFakeTime(t, func(w *world) {
		t := w.t
		drained, killed, idle, f := w.server("drained"), w.server("killed"), w.server("idle"), w.follower()
		var silent []string
		f.Silent = func(name string, _ time.Time) { silent = append(silent, filepath.Dir(name)) }
		drained.stop()
		killed.flush()
		idle.flush()
		w.bucket.refusesHeads.Store(true)
		want.Error(t, killed.Close(), "refused")
		w.bucket.refusesHeads.Store(false)
		for range 20 {
			f.catchUp()
			time.Sleep(5 * time.Second)
		}
		want.Equal(t, silent, []string{"killed"})
	})
}

func TestAnIdleServerNotesTheRecordsOfAnother(t *testing.T) {
	inFakeTime(t, func(w *world) {
		a, b := w.server("a"), w.server("b")
		a.run("a-1", 10)
		time.Sleep(time.Minute)
		synctest.Wait()
		early := w.clone()
		time.Sleep(time.Minute)
		synctest.Wait()
		want.Equal(w.t, len(w.objects("segments/*/*/0*")), len(early.objects("segments/*/*/0*")))

		a.run("a-2", 10)
		time.Sleep(10 * time.Second)
		b.flush()
		synctest.Wait()
		late := w.clone()
		want.Equal(w.t, late.verify(), "a-1 sealed, a-2 sealed")
		for _, folder := range late.objects("*/a") {
			want.NoError(w.t, os.RemoveAll(folder))
			want.NoError(w.t, os.CopyFS(folder, os.DirFS(strings.Replace(folder, late.dir, early.dir, 1))))
		}
		want.Has(w.t, late.verify(), "the server b saw it: the trail was rolled back")
	})
}

func TestAnObjectOfANewerFormatHoldsUpNoServerAndNoMonitor(t *testing.T) {
	w := newWorld(t)
	a := w.server("a")
	a.run("a-1", 10)
	a.stop()
	key, sign, err := audit.TrailSigner(filepath.Join(t.TempDir(), "key"))
	want.NoError(t, err)
	want.NoError(t, os.WriteFile(w.objects("heads/a/*")[0], sign(fmt.Appendf(nil, `{"v":2,"key":"%x"}`, key)), 0o600))
	a.start()
	a.stop()
	records, faults := w.follower().catchUp()
	want.Has(t, faults, "format version 2")
	want.Equal(t, records, recordsIn(a.config.Dir))
	_, err = trail.Fetch(t.Context(), w.bucket, t.TempDir())
	want.Error(t, err, "upgrade Postern")
}
