package credential

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"

	"postern/gateway/credential/internal/carrier"
	"postern/gateway/credential/internal/mint"
	"postern/gateway/credential/internal/secret"
)

func openCredential(ctx context.Context, name string, spec Spec, opts Options) (*credential, error) {
	c := &credential{name: name, spec: spec, current: map[string]secret.Value{}}
	for _, pattern := range spec.PlaceholderPaths {
		place, _ := carrier.ParsePathPlace(pattern) // The spec is valid.
		c.pathPlaces = append(c.pathPlaces, place)
	}
	open := c.openValue
	switch {
	case spec.OAuth2 != nil:
		open = c.openOAuth2
	case spec.GitHubApp != nil:
		open = c.openGitHubApp
	case spec.AWS != nil:
		open = c.openAWS
	case spec.ClientCertificate != nil:
		open = c.openCertificate
	}
	err := open(ctx, opts)
	if err == nil && spec.Env != "" {
		err = c.makePlaceholder(opts)
	}
	if err != nil {
		return nil, c.failure(err)
	}
	return c, nil
}

// open returns the secret that was given for from, or else opens that source.
func (o Options) open(ctx context.Context, from string, ttl time.Duration) (secret.Source, error) {
	if value, given := o.Given[from]; given {
		return secret.Fixed(value), nil
	}
	return secret.Open(ctx, from, o.Dir, ttl)
}

// openSource opens a source whose values are remembered.
func (c *credential) openSource(ctx context.Context, from string, opts Options) (secret.Source, error) {
	source, err := opts.open(ctx, from, c.spec.TTL)
	if err != nil {
		return nil, err
	}
	source = c.watch("", source)
	_, err = source.Get(ctx)
	return source, err
}

func (c *credential) watch(part string, source secret.Source) secret.Source {
	if cache, ok := source.(*secret.Cache); ok {
		c.caches = append(c.caches, cache)
	}
	return checked{source, func(value secret.Value) error {
		c.remember(part, value)
		return nil
	}}
}

// checked is a source whose every value goes through check.
type checked struct {
	source secret.Source
	check  func(secret.Value) error
}

func (s checked) Get(ctx context.Context) (secret.Value, error) {
	value, err := s.source.Get(ctx)
	if err == nil {
		err = s.check(value)
	}
	if err != nil {
		return secret.Value{}, err
	}
	return value, nil
}

// prepareToSend makes sure that value fits in a header, and that its echoes
// will be found.
func (c *credential) prepareToSend(value secret.Value) error {
	hidden := func(r rune) bool { return unicode.IsControl(r) || r > unicode.MaxASCII && unicode.Is(unicode.Cf, r) }
	if strings.ContainsFunc(value.Reveal(), hidden) {
		return errors.New("the value has several lines or an invisible character: its source should give only the secret")
	}
	c.echoes.Add(value)
	return nil
}

func (c *credential) openValue(ctx context.Context, opts Options) error {
	source, err := c.openSource(ctx, c.spec.From, opts)
	if err != nil {
		return err
	}
	c.value = checked{source, c.prepareToSend}
	_, err = c.value.Get(ctx)
	return err
}

// mintWith makes tokens the credential's value. None is minted until a request
// needs it, so a start waits for no server.
func (c *credential) mintWith(fetch secret.Fetch) {
	c.value = checked{c.watch("token", secret.NewCache(fetch)), c.prepareToSend}
}

func (c *credential) openOAuth2(ctx context.Context, opts Options) (err error) {
	spec := c.spec.OAuth2
	if err := mint.CheckEndpoint(spec.TokenURL, c.spec.AllowHTTP); err != nil {
		return fmt.Errorf("`oauth2.token_url` %w", err)
	}
	if spec.ClientID == "" {
		return errors.New("`oauth2.client_id` is missing")
	}
	client := &mint.OAuth2{
		Client: mint.Client(opts.Client), TokenURL: spec.TokenURL, ClientID: spec.ClientID, Scopes: spec.Scopes, Params: spec.Params,
		OnRefreshToken: func(token secret.Value) { c.remember("refresh_token", token) },
	}
	if c.spec.From != "" {
		client.ClientSecret, err = c.openSource(ctx, c.spec.From, opts)
		if err != nil {
			return err
		}
	}
	if spec.RefreshToken != "" {
		if err := client.UseRefreshToken(ctx, spec.RefreshToken, opts.Dir, c.spec.TTL); err != nil {
			return fmt.Errorf("`oauth2.refresh_token`: %w", err)
		}
	}
	c.mintWith(client.Token)
	return nil
}

func (c *credential) openGitHubApp(ctx context.Context, opts Options) (err error) {
	spec := c.spec.GitHubApp
	app := &mint.GitHubApp{
		Client: mint.Client(opts.Client), APIURL: spec.APIURL, AppID: spec.AppID, InstallationID: spec.InstallationID,
		Repositories: spec.Repositories, Permissions: spec.Permissions, OnAssertion: c.known.Add,
	}
	app.Key, err = c.openSource(ctx, c.spec.From, opts)
	if err != nil {
		return err
	}
	c.mintWith(app.Token)
	return app.Check(ctx, c.spec.AllowHTTP)
}

func (c *credential) openCertificate(ctx context.Context, opts Options) error {
	key, err := c.openSource(ctx, c.spec.From, opts)
	if err != nil {
		return err
	}
	chain := key
	if from := c.spec.ClientCertificate.Chain; from != "" {
		chain, err = secret.Open(ctx, from, opts.Dir, c.spec.TTL)
		if err != nil {
			return fmt.Errorf("`client_certificate.chain`: %w", err)
		}
	}
	c.certificate = (&mint.KeyPair{Key: key, Chain: chain}).Certificate
	_, err = c.certificate(ctx)
	return err
}
