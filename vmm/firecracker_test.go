//go:build linux

package vmm

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"postern/test/fixture"
	"postern/test/want"
)

// A firecrackerMock answers in a folder. Its guest's memory is a few letters.
type firecrackerMock struct {
	folder, version string

	mu    sync.Mutex // guards what follows
	calls strings.Builder
	guest []byte
	dirty []int
	fails bool
}

func mockFirecracker(t *testing.T, version string) *firecrackerMock {
	f := &firecrackerMock{folder: t.TempDir(), version: version, guest: []byte("abcd")}
	fixture.Files{restored + memoryFile: "abcd", memoryFile: "", stateFile: "state"}.Write(t, f.folder)
	server := &http.Server{Handler: f}
	listener := fixture.Must(net.Listen("unix", filepath.Join(f.folder, socketFile)))
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Close() })
	return f
}

func (f *firecrackerMock) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	f.mu.Lock()
	defer f.mu.Unlock()
	body := fixture.Must(io.ReadAll(r.Body))
	fmt.Fprintf(&f.calls, "%s %s %s", r.Method, r.URL.Path, body)
	w.Header().Set("Content-Type", "application/json")
	switch {
	case r.URL.Path == "/version":
		_ = json.NewEncoder(w).Encode(map[string]string{"firecracker_version": f.version})
	case r.URL.Path != "/snapshot/create":
		w.WriteHeader(http.StatusNoContent)
	case f.fails:
		f.dirty, f.fails = nil, false
		w.WriteHeader(http.StatusBadRequest)
		fmt.Fprint(w, `{"fault_message": "sync_all failed"}`)
	default:
		f.dump(strings.Contains(string(body), `"Diff"`))
		w.WriteHeader(http.StatusNoContent)
	}
}

func (f *firecrackerMock) dump(onlyDirty bool) {
	memory := fixture.Must(os.OpenFile(filepath.Join(f.folder, memoryFile), os.O_WRONLY, 0))
	defer memory.Close()
	for _, page := range f.dirty {
		fixture.Must(memory.WriteAt(f.guest[page:page+1], int64(page)))
	}
	if !onlyDirty {
		fixture.Must(memory.WriteAt(f.guest, 0))
	}
	f.dirty = nil
}

func (f *firecrackerMock) change(page int, to byte, nextSaveFails bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.guest[page], f.dirty, f.fails = to, append(f.dirty, page), nextSaveFails
}

func (f *firecrackerMock) seen() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.calls.String()
}

func TestEachSnapshotOfARestoredGuestIsWhole(t *testing.T) {
	f := mockFirecracker(t, "1.16.1")
	m := fixture.Must(Firecracker{}.Boot(t.Context(), f.folder, Spec{Snapshot: "stored"}))
	want.Has(t, f.seen(), `"mem_backend":{"backend_type":"File","backend_path":"restored-memory"},"track_dirty_pages":true`)
	want.Lacks(t, f.seen(), "mem_file_path")
	save := func() string {
		dir := t.TempDir()
		want.NoError(t, m.Save(t.Context(), dir))
		return filepath.Join(dir, memoryFile)
	}
	f.change(0, 0, false)
	first := save()
	f.change(1, 'B', false)
	second := save()
	want.Lacks(t, f.seen(), `"Full"`)
	f.change(2, 'C', true)
	want.Error(t, m.Save(t.Context(), t.TempDir()), "sync_all failed")
	third := save()
	for file, content := range map[string]string{filepath.Join(f.folder, restored+memoryFile): "abcd", first: "\x00bcd", second: "\x00Bcd", third: "\x00BCd"} {
		want.Equal(t, string(fixture.Must(os.ReadFile(file))), content)
	}
}

func TestNewAndRestoredGuestsGetTheirRates(t *testing.T) {
	const disk = `"rate_limiter":{"bandwidth":{"refill_time":1000,"size":5},"ops":{"refill_time":1000,"size":6}}`
	const link = `x_rate_limiter":{"bandwidth":{"refill_time":1000,"size":7}`
	for _, snapshot := range []string{"", "stored"} {
		f := mockFirecracker(t, "1.16.1")
		fixture.Must(Firecracker{}.Boot(t.Context(), f.folder, Spec{Snapshot: snapshot, Modules: true, DiskRate: 5, DiskOperations: 6, NetworkRate: 7}))
		want.Equal(t, strings.Count(f.seen(), disk), 3)
		want.Has(t, f.seen(), `"r`+link, `"t`+link)
	}
}

func TestAnOlderFirecrackerIsAskedOnlyWhatItKnows(t *testing.T) {
	for version, isRecent := range map[string]bool{"1.9.1": false, "1.14.1": false, "1.14.2": true} {
		f := mockFirecracker(t, version)
		m := fixture.Must(Firecracker{}.Boot(t.Context(), f.folder, Spec{Balloon: true}))
		want.NoError(t, m.Save(t.Context(), t.TempDir()))
		for _, part := range []string{`"free_page_reporting":true`, `"track_dirty_pages":true`, `"Diff"`} {
			want.Equal(t, strings.Contains(f.seen(), part), isRecent)
		}
	}
}

func TestOnlyWhatIsNoLongerMappedCountsAsFreed(t *testing.T) {
	const mappings = `7f0000004000-7f0000005000 rw-p 00004000 fe:00 12 /restored-memory (deleted)
7f0000001000-7f0000002000 rw-p 00001000 fe:00 12 /restored-memory (deleted)
7f0000002000-7f0000004000 rw-p 00000000 00:00 0
7f1000000000-7f1000009000 r-xp 00000000 fe:00 13 /firecracker
`
	want.Equal(t, fmt.Sprintf("%x", unmapped(mappings, "restored-memory", 0x5000)), "[{0 1000} {2000 4000}]")
	want.Equal(t, fmt.Sprintf("%x", unmapped(mappings, "restored-memory", 0x6000)), "[{0 1000} {2000 4000} {5000 6000}]")
	want.Equal(t, unmapped(mappings, "another", 0x5000), nil)
	want.Equal(t, unmapped(mappings+"garbled /restored-memory\n", "restored-memory", 0x5000), nil)
}
