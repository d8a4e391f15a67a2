package mint

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"regexp"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"postern/gateway/credential/internal/secret"
)

// An error code such as invalid_grant is all that is repeated of a refusal:
// the rest may echo a secret, and the guest reads it.
var errorCode = regexp.MustCompile(`^[a-z_]{1,40}$`)

// OAuth2 gets access tokens with the client_credentials grant, or with a
// refresh token.
type OAuth2 struct {
	Client             *http.Client
	TokenURL, ClientID string
	ClientSecret       secret.Source // nil for a public client
	Scopes             []string
	Params             map[string]string
	// OnRefreshToken is told each refresh token, before it is sent.
	OnRefreshToken func(secret.Value)

	refresh secret.Source
	// rotated takes the place of the source's token for as long as that is replaced.
	replaced, rotated secret.Value
}

// UseRefreshToken opens the source of the refresh token, as [secret.Open] does.
func (o *OAuth2) UseRefreshToken(ctx context.Context, from, dir string, ttl time.Duration) (err error) {
	o.refresh, err = secret.Open(ctx, from, dir, ttl)
	if err != nil {
		return err
	}
	token, err := o.refresh.Get(ctx)
	o.OnRefreshToken(token)
	return err
}

// Token is a [secret.Fetch]. Calls must not overlap.
func (o *OAuth2) Token(ctx context.Context) (secret.Value, time.Duration, error) {
	grant := o.request
	if o.refresh != nil {
		grant = o.redeem
	}
	params := url.Values{}
	for name, value := range o.Params {
		params.Set(name, value)
	}
	token, err := grant(ctx, params)
	if err != nil {
		return secret.Value{}, 0, err
	}
	return secret.New(token.AccessToken), usableFor(token.Expiry), nil
}

// redeem uses the refresh token, and keeps its successor.
func (o *OAuth2) redeem(ctx context.Context, params url.Values) (*oauth2.Token, error) {
	file, isFile := o.refresh.(*secret.File)
	if isFile {
		// A server that sees a rotated token twice revokes all its successors,
		// so sandboxes that share the file take turns.
		unlock, err := file.Lock(ctx)
		if err != nil {
			return nil, err
		}
		defer unlock()
	}
	stored, err := o.refresh.Get(ctx)
	if err != nil {
		return nil, err
	}
	current := stored
	if stored.Reveal() == o.replaced.Reveal() {
		current = o.rotated
	}
	o.OnRefreshToken(current)
	params.Set("grant_type", "refresh_token")
	params.Set("refresh_token", current.Reveal())
	token, err := o.request(ctx, params)
	if err != nil || token.RefreshToken == "" || token.RefreshToken == stored.Reveal() {
		return token, err
	}

	o.replaced = stored
	o.rotated = secret.New(token.RefreshToken)
	o.OnRefreshToken(o.rotated)
	err = errors.New("its source is not a file: source")
	if isFile {
		err = file.Replace(o.rotated)
	}
	if err != nil {
		slog.Warn("a rotated OAuth2 refresh token could not be saved, and ends with this sandbox", "client_id", o.ClientID, "cause", err)
	}
	return token, nil
}

func (o *OAuth2) request(ctx context.Context, params url.Values) (*oauth2.Token, error) {
	// This Config lets params choose another grant, which oauth2.Config does not.
	config := clientcredentials.Config{ClientID: o.ClientID, TokenURL: o.TokenURL, Scopes: o.Scopes, EndpointParams: params}
	if o.ClientSecret == nil {
		config.AuthStyle = oauth2.AuthStyleInParams
	} else {
		clientSecret, err := o.ClientSecret.Get(ctx)
		if err != nil {
			return nil, err
		}
		config.ClientSecret = clientSecret.Reveal()
	}
	token, err := config.Token(context.WithValue(ctx, oauth2.HTTPClient, o.Client))
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		answer := fmt.Sprint(refusal.Response.StatusCode)
		if errorCode.MatchString(refusal.ErrorCode) {
			answer += " " + refusal.ErrorCode
		}
		return nil, fmt.Errorf("the token endpoint answered %s: check `oauth2` and the sources of its secrets", answer)
	}
	if err != nil {
		return nil, fmt.Errorf("get a token: %w", err)
	}
	return token, nil
}
