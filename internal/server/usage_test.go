//go:build linux

package server

import (
	"errors"
	"math"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"postern/internal/server/e2b"
	"postern/test/fixture"
	"postern/test/want"
)

func TestAGuestIsMeasuredOnceInAPeriodAndItsSamplesAreBounded(t *testing.T) {
	var log usageLog
	asked := 0
	for second := range int64(5000) {
		log.update(time.Unix(second, 0), func() (sample, error) {
			asked++
			if second == 4990 {
				return sample{}, errors.New("no answer")
			}
			return sample{}, nil
		})
	}
	want.Equal(t, asked, 1000)
	want.Equal(t, len(log.between(0, math.MaxInt64)), maxSamples)
	found := log.between(4987, 4995)
	want.Equal(t, []int64{int64(len(found)), found[0].Unix, found[1].Unix}, []int64{2, 4985, 4995})
}

func TestAGuestsFiguresStayWithinItsMachine(t *testing.T) {
	honest := e2b.Usage{CPUPercent: 1.5, MemUsed: 3, MemCache: 2, MemTotal: 9, DiskUsed: 4, DiskTotal: 18}
	want.Equal(t, honest.Within(10, 20), honest)
	wild := e2b.Usage{CPUPercent: 1e300, MemUsed: 99, MemCache: -1, MemTotal: 99, DiskUsed: 99, DiskTotal: math.MaxInt64}
	want.Equal(t, wild.Within(10, 20), e2b.Usage{CPUPercent: 100, MemUsed: 10, MemTotal: 10, DiskUsed: 20, DiskTotal: 20})
}

func TestASandboxOfTheFirstReleaseReportsWhatItsAgentCanDo(t *testing.T) {
	stored := fixture.Must(readRecord("../../test/samples/snapshot-v1"))
	want.Equal(t, call{}.view(newBox(*stored)).Envd, "0.5.7")
	stored.State.EnvdVersion = envdVersion
	want.Equal(t, call{}.view(newBox(*stored)).Envd, "0.6.4")

	upload := httptest.NewRequest(http.MethodPost, "/files?path=WatchDir", nil)
	want.Equal(t, needsNewAgent(upload), false)
	upload.Header.Set("x-metadata-task", "7")
	want.Equal(t, needsNewAgent(upload), true)
	want.Equal(t, needsNewAgent(httptest.NewRequest(http.MethodPost, "/filesystem.Filesystem/CreateWatcher", nil)), true)
}
