package result

import (
	"bytes"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"postern/audit"
	"postern/internal/auditlog"
	"postern/internal/config"
	"postern/test/fixture"
	"postern/test/want"
)

const sample = "../../../test/samples/result-v1/"

func readSample() (signed []byte, keys []ed25519.PublicKey) {
	block, _ := pem.Decode(fixture.Must(os.ReadFile(sample + "host.pub")))
	key, _ := fixture.Must(x509.ParsePKIXPublicKey(block.Bytes)).(ed25519.PublicKey)
	return fixture.Must(os.ReadFile(sample + "result.json")), []ed25519.PublicKey{key}
}

func TestTheStoredSampleVerifies(t *testing.T) {
	signed, keys := readSample()
	r, err := Verify(signed, keys)
	want.NoError(t, err)
	want.NoError(t, r.CheckLog(t.Context(), sample+"audit", keys))
	// Each stored field still has its name and its type.
	unsigned, _, _ := bytes.Cut(signed, []byte(`,"sig"`))
	want.Equal(t, string(fixture.Must(json.Marshal(r))), string(unsigned)+"}")

	r.Streams[0].SHA256 = r.Streams[1].SHA256
	want.Equal(t, errors.Is(r.CheckLog(t.Context(), sample+"audit", keys), ErrAltered), true)
}

func TestAResultMayLeaveOutOnlyRunsThatCameLater(t *testing.T) {
	dir, keyFile := t.TempDir(), filepath.Join(t.TempDir(), "key")
	for _, name := range []string{"a-1", "a-1_2", "a-12"} {
		stream := fixture.Must(audit.Create(audit.Options{Dir: dir, Sandbox: name, KeyFile: keyFile}))
		want.NoError(t, stream.Write(&audit.Record{Kind: audit.KindStart}))
		want.NoError(t, stream.Close())
	}
	check := func(signed time.Time, counted ...string) error {
		r := Result{Sandbox: "a-1", Time: signed}
		for _, name := range counted {
			first, _, _ := bytes.Cut(fixture.Must(os.ReadFile(filepath.Join(dir, name+".jsonl"))), []byte("\n"))
			r.Streams = append(r.Streams, &streamHead{Stream: name, Seq: 1, SHA256: hashOf(first)})
		}
		return r.CheckLog(t.Context(), dir, []ed25519.PublicKey{fixture.Must(audit.HostKey(keyFile))})
	}
	want.NoError(t, check(time.Now().Add(time.Hour), "a-1", "a-1_2"))
	want.NoError(t, check(time.Now().Add(-time.Hour), "a-1"))
	want.Error(t, check(time.Now().Add(time.Hour), "a-1"), "leaves out the run a-1_2")
}

func TestOnlyAResultThatATrustedKeySignedVerifies(t *testing.T) {
	signed, keys := readSample()
	_, err := Verify([]byte("\ufeff"+string(bytes.TrimSpace(signed))+"\r\n"), keys)
	want.NoError(t, err)
	stranger := fixture.Must(audit.HostKey(filepath.Join(t.TempDir(), "key")))
	_, err = Verify(signed, []ed25519.PublicKey{stranger})
	want.Equal(t, errors.Is(err, ErrAltered), true)
	for _, other := range [][]byte{nil, bytes.Replace(signed, []byte("failed"), []byte("passed"), 1), fixture.Must(audit.Head(sample + "audit"))} {
		_, err = Verify(other, keys)
		want.Equal(t, errors.Is(err, ErrAltered), true)
	}
}

func TestACostNeedsAPriceForEachModel(t *testing.T) {
	models := map[string]*modelUse{
		"a": {Tokens: auditlog.Tokens{TokensIn: 1110, TokensCacheRead: 100, TokensCacheWrite: 10, TokensOut: 1}},
		"b": {Tokens: auditlog.Tokens{TokensOut: 1e6}},
	}
	prices := config.Prices{"a": {Input: 1, CacheRead: 2, CacheWrite: 3, Output: 4}}
	want.Equal(t, setCosts(models, prices), nil)
	want.Equal(t, *models["a"].Cost, 0.001234)
	prices["b"] = config.Price{Output: 2}
	want.Equal(t, *setCosts(models, prices), 2.001234)
}
