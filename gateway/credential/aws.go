package credential

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"postern/gateway/credential/internal/secret"
	"postern/gateway/credential/internal/shape"
	"postern/gateway/credential/internal/sigv4"
)

// mintingServices answer with new credentials, which the guest would then hold.
var mintingServices = []string{"sts", "iam", "cognito-identity", "eks-auth", "signin"}

// An awsAccount signs for the guest's placeholder keys.
type awsAccount struct {
	spec        *AWS
	placeholder string // the guest's access key ID
	keys        func(context.Context) (sigv4.Keys, error)
}

func (c *credential) openAWS(ctx context.Context, opts Options) error {
	// Twenty upper-case characters, as clients expect of a key ID.
	c.setPlaceholders(opts, "POSTERN"+rand.Text()[:13], shape.Plain())
	c.guestEnv = []string{"AWS_ACCESS_KEY_ID=" + c.placeholders[0], "AWS_SECRET_ACCESS_KEY=" + c.placeholders[1]}
	read, err := c.openAWSSources(ctx, opts)
	if err != nil {
		return err
	}
	c.aws = &awsAccount{spec: c.spec.AWS, placeholder: c.placeholders[0]}
	c.aws.keys = func(ctx context.Context) (sigv4.Keys, error) {
		keys, err := read(ctx)
		if err != nil {
			return keys, err
		}
		c.remember("", keys.Secret)
		if keys.SessionToken.Reveal() != "" {
			c.remember("session_token", keys.SessionToken)
		}
		return keys, errors.Join(c.prepareToSend(keys.ID), c.prepareToSend(keys.Secret), c.prepareToSend(keys.SessionToken))
	}
	_, err = c.aws.keys(ctx)
	return err
}

func (c *credential) openAWSSources(ctx context.Context, opts Options) (func(context.Context) (sigv4.Keys, error), error) {
	var sources sigv4.Sources
	for _, part := range []struct {
		key, from string
		source    *secret.Source
	}{
		{"from", c.spec.From, &sources.Secret},
		{"aws.access_key_id", c.spec.AWS.AccessKeyID, &sources.ID},
		{"aws.session_token", c.spec.AWS.SessionToken, &sources.SessionToken},
	} {
		if part.from == "" {
			continue
		}
		source, err := opts.open(ctx, part.from, c.spec.TTL)
		if err != nil {
			return nil, fmt.Errorf("`%s`: %w", part.key, err)
		}
		*part.source = source
	}
	return sources.Keys, nil
}

// accept returns how r was signed, or nil if not with the placeholder keys.
func (a *awsAccount) accept(r *http.Request) (*sigv4.Request, error) {
	if !strings.Contains(r.Header.Get("Authorization"), a.placeholder) {
		return nil, nil
	}
	signed, err := sigv4.Parse(r)
	if err != nil || signed.KeyID != a.placeholder {
		return nil, err
	}
	if !allMatch([]string{signed.Region}, a.spec.Regions, strings.EqualFold) {
		return nil, fmt.Errorf("it does not sign for the region %s: add it to `aws.regions`", signed.Region)
	}
	switch {
	case slices.ContainsFunc(a.spec.Services, func(name string) bool { return strings.EqualFold(name, signed.Service) }):
	case signed.LimitToCallerIdentity(r):
	case slices.Contains(mintingServices, signed.Service):
		return nil, fmt.Errorf("%s can hand real keys to the guest, so it is signed only if `aws.services` lists it", signed.Service)
	case len(a.spec.Services) > 0:
		return nil, fmt.Errorf("it does not sign for the service %s: add it to `aws.services`", signed.Service)
	}
	return signed, nil
}

func (a *awsAccount) sign(ctx context.Context, signed *sigv4.Request, out *http.Request) error {
	keys, err := a.keys(ctx)
	if err != nil {
		return err
	}
	// By the host's clock: the guest's may be stale, and must not choose when a
	// signature is valid.
	return sigv4.Sign(ctx, signed, out, keys, time.Now)
}
