package shape

import (
	"regexp"
	"strings"
	"testing"

	"github.com/golang-jwt/jwt/v5"

	"postern/test/want"
)

func TestAPlaceholderHasTheFormAndNothingElseOfItsSecret(t *testing.T) {
	private := strings.Repeat("Q7", 20)
	for start, form := range map[string]string{
		"ghp_":          `ghp_[A-Za-z0-9]{36}`,
		"github_pat_":   `github_pat_[A-Za-z0-9]{22}_[A-Za-z0-9]{59}`,
		"AIza":          `AIza[\w-]{35}`,
		"hf_":           `hf_[A-Za-z]{34}`,
		"sk-ant-api03-": `sk-ant-api03-postern_[0-9a-f]{32}`,
		"sk-Q7-":        `sk-postern_[0-9a-f]{32}`,
		"7654321:":      `1000000000:[\w-]{35}`,
		"acme_":         `postern_[0-9a-f]{32}`,
		"":              `postern_[0-9a-f]{32}`,
	} {
		got := Like(start + private)
		if !regexp.MustCompile("^"+form+"$").MatchString(got) || got == Like(start+private) {
			t.Errorf("%s: got %s", start, got)
		}
		want.Has(t, got, mark)
		want.Lacks(t, got, "Q7")
	}
}

func TestAWebTokensPlaceholderDecodesAndHasNoneOfItsClaims(t *testing.T) {
	secret, err := jwt.NewWithClaims(jwt.SigningMethodHS256, jwt.MapClaims{"email": "a@example.com"}).SignedString([]byte("key"))
	want.NoError(t, err)
	claims, placeholder := jwt.MapClaims{}, Like(secret)
	_, _, err = jwt.NewParser(jwt.WithStrictDecoding()).ParseUnverified(placeholder, claims)
	want.NoError(t, err)
	want.NoError(t, jwt.NewValidator(jwt.WithExpirationRequired(), jwt.WithIssuedAt()).Validate(claims))
	want.Equal(t, claims["email"], nil)
	want.Lacks(t, placeholder, strings.Split(secret, ".")...)
}
