package credential_test

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"

	"postern/gateway/credential"
	"postern/test/fixture"
)

// forEachSet runs a benchmark with no credential, with one for another host, and with one for the target.
func forEachSet(b *testing.B, run func(b *testing.B, set *credential.Set, r *http.Request)) {
	for _, name := range []string{"none", "elsewhere", "bound", "file"} {
		b.Run(name, func(b *testing.B) {
			spec := credential.Spec{Hosts: hosts(target.Host), From: given, Env: "KEY"}
			set := open(b, spec)
			r := modelCall()
			switch name {
			case "none":
				set = fixture.Must(credential.Open(b.Context(), nil, credential.Options{}))
			case "elsewhere":
				spec.Hosts = hosts("other.example")
				set = open(b, spec)
			case "file":
				spec.From = "file:" + fixture.File(b, "key", apiKey+"\n")
				set = open(b, spec)
				fallthrough
			default:
				r.Header.Set("X-Api-Key", guestEnv(set)["KEY"])
			}
			b.ReportAllocs()
			run(b, set, r)
		})
	}
}

func modelCall() *http.Request {
	r := fixture.Must(http.NewRequest(http.MethodPost, "https://api.example/v1/messages?beta=true", nil))
	r.Header = http.Header{
		"Accept": {"application/json"}, "Accept-Encoding": {"gzip, deflate"}, "Anthropic-Version": {"2023-06-01"},
		"Content-Length": {"540000"}, "Content-Type": {"application/json"}, "User-Agent": {"Anthropic/Python 0.70.0"},
		"X-Stainless-Arch": {"x64"}, "X-Stainless-Lang": {"python"}, "X-Stainless-Retry-Count": {"0"},
	}
	return r
}

func BenchmarkPlanAndAttach(b *testing.B) {
	forEachSet(b, func(b *testing.B, set *credential.Set, r *http.Request) {
		out := r.Clone(b.Context())
		for b.Loop() {
			if err := set.Plan(r, target).Attach(b.Context(), out); err != nil {
				b.Fatal(err)
			}
		}
	})
}

func BenchmarkMasks(b *testing.B) {
	forEachSet(b, func(b *testing.B, set *credential.Set, r *http.Request) {
		var names []string
		for name := range r.Header {
			names = append(names, name)
		}
		for b.Loop() {
			for _, name := range names {
				set.Masks(name)
			}
			set.MasksQuery("beta")
		}
	})
}

func BenchmarkRedact(b *testing.B) {
	record := strings.Repeat(`{"host":"api.example","path":"/v1/messages"}`, 25)
	forEachSet(b, func(b *testing.B, set *credential.Set, _ *http.Request) {
		for b.Loop() {
			set.Redact(record)
		}
	})
}

// pieces gives at most one of its parts to each read.
type pieces struct {
	parts  [][]byte
	offset int
}

func (p *pieces) Read(room []byte) (int, error) {
	if len(p.parts) == 0 {
		return 0, io.EOF
	}
	n := copy(room, p.parts[0][p.offset:])
	p.offset += n
	if p.offset == len(p.parts[0]) {
		p.parts, p.offset = p.parts[1:], 0
	}
	return n, nil
}

func (*pieces) Close() error { return nil }

func gzipEach(parts [][]byte) (encoded [][]byte) {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	for i, part := range parts {
		_, _ = w.Write(part)
		if i < len(parts)-1 {
			_ = w.Flush()
		} else {
			_ = w.Close()
		}
		encoded = append(encoded, bytes.Clone(out.Bytes()))
		out.Reset()
	}
	return encoded
}

func BenchmarkScrub(b *testing.B) {
	small := [][]byte{bytes.Repeat([]byte(`{"id":"msg_01","type":"message"}`), 32)}
	var events [][]byte
	for i := range 200 {
		events = append(events, fmt.Appendf(nil, "event: content_block_delta\ndata: {\"type\":\"content_block_delta\",\"index\":0,\"delta\":{\"text\":\"word %d\"}}\n\n", i))
	}
	download := make([]byte, 8<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(download)
	for _, body := range []struct {
		name, coding string
		parts        [][]byte
	}{
		{"small", "", small}, {"events", "", events}, {"download", "", [][]byte{download}},
		{"small gzip", "gzip", gzipEach(small)}, {"events gzip", "gzip", gzipEach(events)},
	} {
		length := int64(-1)
		if len(body.parts) == 1 {
			length = int64(len(body.parts[0]))
		}
		b.Run(body.name, func(b *testing.B) {
			forEachSet(b, func(b *testing.B, set *credential.Set, r *http.Request) {
				plan := set.Plan(r, target)
				room := make([]byte, 32<<10)
				src := new(pieces)
				resp := &http.Response{StatusCode: http.StatusOK, Request: r, Header: http.Header{
					"Content-Type": {"text/event-stream; charset=utf-8"}, "Content-Encoding": {body.coding},
					"Date": {"Fri, 25 Dec 2026 19:00:00 GMT"}, "Strict-Transport-Security": {"max-age=31536000; includeSubDomains; preload"},
				}}
				b.SetBytes(int64(len(slices.Concat(body.parts...))))
				for b.Loop() {
					*src = pieces{parts: body.parts}
					resp.Body, resp.ContentLength = src, length
					err := plan.Scrub(resp)
					for err == nil {
						_, err = resp.Body.Read(room)
					}
					if !errors.Is(err, io.EOF) {
						b.Fatal(err)
					}
					resp.Body.Close()
				}
			})
		})
	}
}
