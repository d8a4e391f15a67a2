package watch

import (
	"crypto/ed25519"
	"strings"
	"testing"

	"postern/audit"
	"postern/internal/auditlog/trail"
	"postern/internal/fleet"
	"postern/test/fixture"
	"postern/test/want"
)

func keyOf(letter string) fleet.Key { return fixture.Must(fleet.ParseKey(strings.Repeat(letter, 32))) }

// serverOf returns the signer of a new server of the fleet with that key.
func serverOf(t *testing.T, key fleet.Key) trail.Signer {
	copier := fixture.Must(trail.Start(trail.Config{Dir: t.TempDir(), KeyFile: t.TempDir() + "/key", Server: "a", FleetKey: key, IsUp: func() bool { return false }}))
	t.Cleanup(func() { _ = copier.Close() }) // Its store is down.
	return copier.Signer()
}

func TestAMonitorTrustsThePinnedFleetOrElseTheFirst(t *testing.T) {
	t.Parallel()
	ours, theirs, keyless := serverOf(t, keyOf("a")), serverOf(t, keyOf("b")), serverOf(t, fleet.Key{})
	forged := theirs
	forged.Fleet = ours.Fleet

	pinned := New(Config{Keys: []ed25519.PublicKey{trail.FleetPublicKey(keyOf("a"))}})
	want.Equal(t, []bool{pinned.trusts(theirs), pinned.trusts(forged), pinned.trusts(keyless), pinned.trusts(ours)}, []bool{false, false, false, true})

	var said string
	first := New(Config{Notice: func(line string) { said += line }})
	want.Equal(t, []bool{first.trusts(forged), first.trusts(ours), first.trusts(theirs), first.trusts(keyless)}, []bool{false, true, false, false})
	want.Has(t, said, "no key is pinned", ours.Fleet)
}

func TestOneTrailsFaultsDoNotDrownAnothers(t *testing.T) {
	alerts := map[string]int{}
	w := New(Config{Alert: func(alert audit.Record) { alerts[alert.Sandbox+" "+alert.Alert]++ }})
	for range 100 {
		w.fault("a/loud", audit.Finding{Message: "it is missing"})
	}
	w.fault("b/quiet", audit.Finding{Message: "it is missing"})
	want.Equal(t, alerts, map[string]int{"a/loud trail_altered": 10, "b/quiet trail_altered": 1})
}
