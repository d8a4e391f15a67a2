package carrier

import (
	"strings"
	"testing"

	"postern/test/want"
)

func TestHeaderNamesAreKnownInAnySpelling(t *testing.T) {
	type kinds struct{ IsCredential, IsSensitive bool }
	for name, expected := range map[string]kinds{
		"Authorization": {true, true}, "X_API_KEY": {true, true}, "Fastly-Key": {true, true}, "X-To\u212aen": {true, true},
		strings.Repeat("Long-", 30) + "Token": {true, true},
		"X-Csrf-Token":                        {false, true}, "Proxy-Authorization": {false, true}, "X-Amz-Client-Token": {false, true},
		"Cookie": {false, true}, "X-Goog-Encryption-Key": {false, true},
		"": {}, "Oauth": {}, "Token-Count": {}, "Idempotency-Key": {},
	} {
		if got := (kinds{IsHeader(name), IsSensitiveHeader(name)}); got != expected {
			t.Errorf("%q: got %+v", name, got)
		}
	}
	want.Equal(t, SameHeader("X-Token", "x_TOKEN"), true)
	want.Equal(t, SameHeader("X-Token", "X.Token"), false)
}
