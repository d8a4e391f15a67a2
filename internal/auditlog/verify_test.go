package auditlog_test

import (
	"context"
	"crypto/ed25519"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"postern/audit"
	"postern/internal/auditlog"
	"postern/policy"
	"postern/test/fixture"
	"postern/test/want"
)

type folder struct {
	t        testing.TB
	dir, key string
	policy   *policy.Policy
}

func newFolder(t testing.TB) folder {
	rules := fixture.File(t, "p.rego", "package postern.http\nallow if input.host == `a.example`")
	return folder{t, t.TempDir(), filepath.Join(t.TempDir(), "key"), fixture.Must(policy.Load(context.Background(), policy.Sources{Paths: []string{rules}}))}
}

// write adds a sealed stream of several files, each of whose decisions claims that host was allowed.
func (f folder) write(sandbox, host string) {
	stream := fixture.Must(audit.Create(audit.Options{Dir: f.dir, Sandbox: sandbox, KeyFile: f.key, RotateSize: 4000, CheckpointRecords: 3}))
	want.NoError(f.t, stream.StorePolicy(f.policy.Digest(), f.policy.Archive()))
	for i := range 5 {
		decision := audit.Record{
			Kind: audit.KindHTTP, Policy: f.policy.Digest(), Decision: audit.Allow, Verdict: audit.Allow, By: audit.ByPolicy,
			Input: policy.Recorded(policy.HTTP, &policy.Input{Host: host}, f.policy),
		}
		want.NoError(f.t, stream.Write(&decision))
		want.NoError(f.t, stream.Write(&audit.Record{Kind: audit.KindResult, ID: decision.ID, ResponseBody: fixture.Must(stream.StoreBody(fmt.Append(nil, "body ", i%2), false))}))
	}
	want.NoError(f.t, stream.Close())
}

func (f folder) verify(dir string) string {
	v, err := auditlog.Verify(context.Background(), dir, audit.VerifyOptions{Keys: []ed25519.PublicKey{fixture.Must(audit.HostKey(f.key))}})
	if err != nil {
		return err.Error()
	}
	return v.Result
}

func alter(t *rapid.T, files fixture.Files) {
	names := slices.Sorted(maps.Keys(files))
	name := rapid.SampledFrom(names).Draw(t, "file")
	content := files[name]
	lines := slices.Collect(strings.Lines(files[name]))
	at := rapid.IntRange(0, len(content)-1).Draw(t, "byte")
	i := rapid.IntRange(0, len(lines)-1).Draw(t, "line")
	j := rapid.IntRange(0, len(lines)-1).Draw(t, "other line")
	other := rapid.SampledFrom(names).Draw(t, "other file")
	b := string([]byte{rapid.Byte().Draw(t, "new byte")})
	rapid.SampledFrom([]func(){
		func() { files[name] = content[:at] + b + content[at+1:] },
		func() { files[name] = content[:at] + b + content[at:] },
		func() { files[name] = content[:at] + content[at+1:] },
		func() { files[name] = content[:at] },
		func() { files[name] = content + b },
		func() { files[name] = strings.Join(lines[:i], "") },
		func() { files[name] = strings.Join(slices.Delete(lines, i, i+1), "") },
		func() { files[name] = strings.Join(slices.Insert(lines, i, lines[j]), "") },
		func() {
			lines[i], lines[j] = lines[j], lines[i]
			files[name] = strings.Join(lines, "")
		},
		func() { files[name], files[other] = files[other], content },
		func() { delete(files, name) },
		func() { maps.DeleteFunc(files, func(name, _ string) bool { return strings.HasPrefix(name, "two.") }) },
	}).Draw(t, "way")()
}

func TestNoAlterationOfASealedLogPasses(t *testing.T) {
	f := newFolder(t)
	f.write("one", "a.example")
	f.write("two", "a.example")
	sealed := fixture.ReadTree(t, f.dir)
	scratch := filepath.Join(t.TempDir(), "copy")
	tried := map[string]bool{}
	want.Equal(t, f.verify(sealed.Write(t, scratch)), auditlog.Intact)
	want.Always(t, 2500, func(rt *rapid.T) {
		files := maps.Clone(sealed)
		alter(rt, files)
		if maps.Equal(files, sealed) {
			return
		}
		tried[fmt.Sprint(files)] = true
		want.NoError(t, os.RemoveAll(scratch))
		if result := f.verify(files.Write(t, scratch)); result != auditlog.Altered && result != auditlog.Unsealed {
			rt.Fatal(result)
		}
	})
	want.Equal(t, len(tried) >= 1000, true)
}

func TestASignedVerdictThatThePolicyNeverGaveIsCaught(t *testing.T) {
	f := newFolder(t)
	f.write("one", "b.example")
	want.Equal(t, f.verify(f.dir), auditlog.Altered)
}

func TestOnlyAStandInIsAllowedWithNoVerdict(t *testing.T) {
	for _, c := range []struct {
		decision audit.Record
		result   string
	}{
		{audit.Record{Kind: audit.KindHTTP, By: audit.ByStandIn}, auditlog.Intact},
		{audit.Record{Kind: audit.KindHTTP, By: audit.ByGuard}, auditlog.Altered},
		{audit.Record{Kind: audit.KindTCP, By: audit.ByStandIn}, auditlog.Altered},
		{audit.Record{Kind: audit.KindHTTP, By: audit.ByStandIn, Credentials: []string{"TOKEN"}}, auditlog.Altered},
	} {
		f := newFolder(t)
		stream := fixture.Must(audit.Create(audit.Options{Dir: f.dir, Sandbox: "one", KeyFile: f.key}))
		c.decision.Decision = audit.Allow
		c.decision.Input = policy.Recorded(policy.HTTP, &policy.Input{Host: "b.example"}, f.policy)
		want.NoError(t, stream.Write(&c.decision))
		want.NoError(t, stream.Close())
		want.Equal(t, f.verify(f.dir), c.result)
	}
}

func TestRetentionKeepsVerificationTrue(t *testing.T) {
	f := newFolder(t)
	f.write("old", "a.example")
	cutoff := time.Now()
	f.write("new", "a.example")
	removed, _, err := audit.Prune(t.Context(), f.dir, audit.PruneOptions{KeyFile: f.key, Before: cutoff})
	want.NoError(t, err)
	want.Equal(t, fmt.Sprint(len(removed), removed[0].Sandbox), "1old")
	want.Equal(t, f.verify(f.dir), auditlog.Intact)
	want.NoError(t, os.Remove(filepath.Join(f.dir, "new.jsonl")))
	want.Equal(t, f.verify(f.dir), auditlog.Altered)
}

func TestWhatARuleAsksAboutNeedsAnApprovalInItsRecord(t *testing.T) {
	for approval, result := range map[string]string{"": auditlog.Altered, "hold": auditlog.Intact} {
		f := newFolder(t)
		p := fixture.Must(policy.Load(t.Context(), policy.Sources{Modules: []string{"package postern.http\nallow := true\nask contains `why`"}}))
		stream := fixture.Must(audit.Create(audit.Options{Dir: f.dir, Sandbox: "one", KeyFile: f.key}))
		want.NoError(t, stream.StorePolicy(p.Digest(), p.Archive()))
		want.NoError(t, stream.Write(&audit.Record{
			Kind: audit.KindHTTP, Policy: p.Digest(), Decision: audit.Allow, Verdict: audit.Allow, By: audit.ByPolicy,
			Approval: approval, Input: policy.Recorded(policy.HTTP, &policy.Input{Host: "a.example"}, p),
		}))
		want.NoError(t, stream.Close())
		want.Equal(t, f.verify(f.dir), result)
	}
}

func TestAVerdictThatRestedOnAMaskedSecretIsNoAlteration(t *testing.T) {
	for isMasked, result := range map[bool]string{false: auditlog.Altered, true: auditlog.Intact} {
		f := newFolder(t)
		stream := fixture.Must(audit.Create(audit.Options{Dir: f.dir, Sandbox: "one", KeyFile: f.key}))
		want.NoError(t, stream.StorePolicy(f.policy.Digest(), f.policy.Archive()))
		want.NoError(t, stream.Write(&audit.Record{
			Kind: audit.KindHTTP, Policy: f.policy.Digest(), Decision: audit.Allow, Verdict: audit.Allow, By: audit.ByPolicy,
			Masked: isMasked, Input: policy.Recorded(policy.HTTP, &policy.Input{Host: "[masked]"}, f.policy),
		}))
		want.NoError(t, stream.Close())
		want.Equal(t, f.verify(f.dir), result)
	}
}
