package audit

import (
	"path/filepath"
	"strings"
	"testing"
)

func typicalDecision() Record {
	return Record{
		Kind: KindHTTP, Policy: digestPrefix + strings.Repeat("ab", 32), Decision: Allow, Verdict: Allow, By: ByPolicy,
		Credentials: []string{"github"},
		Input: []byte(`{"host":"api.example","port":443,"origin":"https://api.example","scheme":"https","method":"GET",` +
			`"query":{"page":[]},"headers":{"accept":[],"accept-encoding":[],"authorization":[],"user-agent":[]},` +
			`"raw_path":"/repos/acme/site/issues","segments":["repos","acme","site","issues"],"path":"/repos/acme/site/issues",` +
			`"credentials":["github"],"sandbox":{"id":"bench","phase":"task","labels":{"team":"red"},"metadata":{}},` +
			`"usage":{"requests":41,"denied":2,"bytes_out":1024,"bytes_in":90210,"host":{"requests":40,"denied":0,"bytes_out":1024,"bytes_in":90210}},` +
			`"time":"2026-01-02T03:04:05.678Z"}`),
	}
}

func typicalResult() Record {
	return Record{
		Kind: KindResult, ID: newID(), Status: 200, Address: "192.0.2.7:443", BytesIn: 5120, DurationMS: 12.5,
		ResponseSHA256: strings.Repeat("cd", 32),
	}
}

func benchStream(b *testing.B, sync bool) *Stream {
	s, err := Create(Options{Dir: b.TempDir(), Sandbox: "bench", KeyFile: filepath.Join(b.TempDir(), "key"), Sync: sync})
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { s.Close() })
	return s
}

func BenchmarkWrite(b *testing.B) {
	for name, template := range map[string]Record{"decision": typicalDecision(), "result": typicalResult()} {
		b.Run(name, func(b *testing.B) {
			s := benchStream(b, false)
			b.ReportAllocs()
			for b.Loop() {
				r := template
				if err := s.Write(&r); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

// With many writers, group commit makes a write cost a fraction of one flush.
func BenchmarkWriteSync(b *testing.B) {
	for name, writers := range map[string]int{"few": 1, "many": 32} {
		b.Run(name, func(b *testing.B) {
			s := benchStream(b, true)
			b.SetParallelism(writers)
			b.RunParallel(func(pb *testing.PB) {
				for pb.Next() {
					r := typicalResult()
					if err := s.Write(&r); err != nil {
						b.Error(err)
					}
				}
			})
		})
	}
}

func BenchmarkCreateAndSeal(b *testing.B) {
	options := Options{Dir: b.TempDir(), KeyFile: filepath.Join(b.TempDir(), "key")}
	for b.Loop() {
		options.Sandbox = newID()
		s, err := Create(options)
		if err != nil {
			b.Fatal(err)
		}
		if err := s.Close(); err != nil {
			b.Fatal(err)
		}
	}
}

func BenchmarkDecode(b *testing.B) {
	for name, r := range map[string]Record{"decision": typicalDecision(), "result": typicalResult()} {
		b.Run(name, func(b *testing.B) {
			s := benchStream(b, false)
			if err := s.Write(&r); err != nil {
				b.Fatal(err)
			}
			text := s.scratch[:len(s.scratch)-1]
			b.SetBytes(int64(len(text)))
			b.ReportAllocs()
			for b.Loop() {
				if err := decodeRecord(text, &r); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
