package policy_test

import (
	"testing"

	"postern/policy"
	"postern/test/fixture"
	"postern/test/want"
)

func TestTheVerdictOnARegistrysSecondHostIsDerivedAgain(t *testing.T) {
	p := fixture.Must(policy.Load(t.Context(), policy.Sources{Registries: []string{"https://repo.example"}}))
	for namedBy, isAllowed := range map[string]bool{"https://repo.example": true, "https://other.example": false, "": false} {
		in := &policy.Input{Host: "files.example", Origin: "https://files.example", Registry: &policy.Registry{Operation: "download", NamedBy: namedBy}}
		decision := fixture.Must(p.DecideRecorded(t.Context(), policy.HTTP, policy.Recorded(policy.HTTP, in, p)))
		want.Equal(t, decision.Allow, isAllowed)
	}
}
