package mint

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rsa"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"postern/gateway/credential/internal/secret"
)

// The answer describes every repository, of which there may be 500.
const maxGitHubAnswer = 8 << 20

// GitHubApp mints installation tokens.
type GitHubApp struct {
	Client         *http.Client
	APIURL, AppID  string
	InstallationID int64
	Key            secret.Source
	Repositories   []string
	Permissions    map[string]string
	// OnAssertion is told each JWT that is made with Key, before it is sent.
	OnAssertion func(secret.Value)
}

func (g *GitHubApp) api() string {
	return strings.TrimSuffix(cmp.Or(g.APIURL, "https://api.github.com"), "/")
}

// Check finds what is wrong with the settings and the key, without a request.
func (g *GitHubApp) Check(ctx context.Context, allowHTTP bool) error {
	if err := CheckEndpoint(g.api(), allowHTTP); err != nil {
		return fmt.Errorf("`github_app.api_url` %w", err)
	}
	switch {
	case g.AppID == "" || g.InstallationID <= 0:
		return errors.New("`github_app` needs `app_id` and `installation_id`")
	case len(g.Repositories) == 0 || len(g.Permissions) == 0:
		// GitHub reads an empty list as "all".
		return errors.New("`github_app` needs `repositories` and `permissions`, such as [site] and {contents: read}")
	case slices.ContainsFunc(g.Repositories, func(name string) bool { return name == "" || strings.ContainsAny(name, "/*") }):
		return errors.New("`github_app.repositories` takes plain names with no owner, which the installation gives: write site for acme/site")
	}
	_, err := g.privateKey(ctx)
	return err
}

func (g *GitHubApp) privateKey(ctx context.Context) (*rsa.PrivateKey, error) {
	value, err := g.Key.Get(ctx)
	if err != nil {
		return nil, err
	}
	key, err := jwt.ParseRSAPrivateKeyFromPEM(pemBytes(value))
	if err != nil {
		return nil, errors.New("`from` is not an RSA private key in PEM: use the .pem file from the app's settings")
	}
	return key, nil
}

// Token is a [secret.Fetch].
func (g *GitHubApp) Token(ctx context.Context) (secret.Value, time.Duration, error) {
	req, err := g.tokenRequest(ctx)
	if err != nil {
		return secret.Value{}, 0, err
	}
	resp, err := g.Client.Do(req)
	if err != nil {
		return secret.Value{}, 0, fmt.Errorf("get an installation token: %w", err)
	}
	defer resp.Body.Close()
	var answer struct {
		Token     string    `json:"token"`
		ExpiresAt time.Time `json:"expires_at"`
	}
	err = json.NewDecoder(io.LimitReader(resp.Body, maxGitHubAnswer)).Decode(&answer)
	if err != nil || resp.StatusCode/100 != 2 || answer.Token == "" {
		hint := cmp.Or(map[int]string{
			http.StatusUnauthorized:        "`app_id`, the key and this host's clock",
			http.StatusNotFound:            "`installation_id`",
			http.StatusUnprocessableEntity: "that the installation has these `repositories` and `permissions`",
		}[resp.StatusCode], "`api_url`")
		return secret.Value{}, 0, fmt.Errorf("GitHub answered %d with no installation token: check %s", resp.StatusCode, hint)
	}
	return secret.New(answer.Token), usableFor(answer.ExpiresAt), nil
}

func (g *GitHubApp) tokenRequest(ctx context.Context) (*http.Request, error) {
	key, err := g.privateKey(ctx)
	if err != nil {
		return nil, err
	}
	// GitHub takes ten minutes at most. Both ends leave room for a clock that is off.
	assertion, err := jwt.NewWithClaims(jwt.SigningMethodRS256, jwt.RegisteredClaims{
		Issuer:    g.AppID,
		IssuedAt:  jwt.NewNumericDate(time.Now().Add(-time.Minute)),
		ExpiresAt: jwt.NewNumericDate(time.Now().Add(5 * time.Minute)),
	}).SignedString(key)
	if err != nil {
		return nil, err
	}
	g.OnAssertion(secret.New(assertion))
	body, err := json.Marshal(struct {
		Repositories []string          `json:"repositories"`
		Permissions  map[string]string `json:"permissions"`
	}{g.Repositories, g.Permissions})
	if err != nil {
		return nil, err
	}
	address := fmt.Sprintf("%s/app/installations/%d/access_tokens", g.api(), g.InstallationID)
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Authorization", "Bearer "+assertion)
	req.Header.Set("Accept", "application/vnd.github+json")
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("User-Agent", "postern")
	return req, nil
}
