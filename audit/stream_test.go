package audit

import (
	"crypto/ed25519"
	"errors"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"postern/test/fixture"
	"postern/test/want"
)

func createStream(t *testing.T, options Options) *Stream {
	options.Dir, options.Sandbox, options.KeyFile = t.TempDir(), "box", filepath.Join(t.TempDir(), "key")
	s := fixture.Must(Create(options))
	t.Cleanup(func() { s.Close() })
	return s
}

func TestWritersThatRaceRotationAndTheSealLeaveAWholeChain(t *testing.T) {
	s := createStream(t, Options{Sync: true, RotateSize: 16 << 10, CheckpointRecords: 7, CheckpointInterval: time.Millisecond})
	var written atomic.Int64
	var writers sync.WaitGroup
	for range 8 {
		writers.Go(func() {
			for {
				r := typicalResult()
				if err := s.Write(&r); err != nil {
					want.Equal(t, errors.Is(err, errClosed), true)
					return
				}
				if written.Add(1) == 200 {
					want.Equal(t, s.Close(), nil)
				}
			}
		})
	}
	writers.Wait()
	var results int64
	report := fixture.Must(Verify(t.Context(), s.options.Dir, VerifyOptions{
		Keys: []ed25519.PublicKey{fixture.Must(HostKey(s.options.KeyFile))},
		Visit: func(_ string, r *Record) {
			if r.Kind == KindResult {
				results++
			}
		},
	}))
	want.Equal(t, report.Alterations, nil)
	want.Equal(t, report.Streams[0].State, Sealed)
	want.Equal(t, results, written.Load())
}

func TestALargeRecordLeavesNoBufferBehind(t *testing.T) {
	heap := func() int64 {
		runtime.GC()
		runtime.GC() // The second empties the pools.
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	s := createStream(t, Options{})
	before := heap()
	large := strings.Repeat("a", MaxRecord/2)
	want.NoError(t, s.Write(&Record{Kind: KindHTTP, Input: []byte(`{"a":"` + large + `"}`)}))
	want.NoError(t, s.Write(&Record{Kind: KindEnd, Error: large}))
	want.Equal(t, heap()-before < 1<<20, true)
}

func TestARecordThatIsTooLargeLeavesTheStreamUsable(t *testing.T) {
	s := createStream(t, Options{CheckpointInterval: time.Hour})
	for _, reason := range []string{strings.Repeat("a", MaxRecord), strings.Repeat("\x7f", MaxRecord/6)} {
		want.Equal(t, errors.Is(s.Write(&Record{Kind: KindHTTP, Reasons: []string{reason}}), ErrTooLarge), true)
	}
	r := typicalDecision()
	want.NoError(t, s.Write(&r))
	want.Equal(t, r.Seq, 1)
}
