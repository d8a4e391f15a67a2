package credential

import (
	"errors"
	"strings"

	"postern/gateway/credential/internal/shape"
)

// makePlaceholder is for a credential with `env`, once its source has been read.
func (c *credential) makePlaceholder(opts Options) error {
	value, prefix := c.current[c.name].Reveal(), c.spec.PlaceholderPrefix
	switch {
	case value != "" && strings.Contains(prefix, value):
		return errors.New("`placeholder_prefix` holds the secret, and the guest would see it: keep only the public start")
	case prefix != "" || c.spec.OAuth2 != nil:
		c.setPlaceholders(opts, prefix+shape.Plain())
	case c.spec.GitHubApp != nil:
		c.setPlaceholders(opts, shape.Like("ghs_"))
	default:
		c.setPlaceholders(opts, shape.Like(value))
	}
	c.guestEnv = []string{c.spec.Env + "=" + c.placeholders[0]}
	return nil
}

func (c *credential) setPlaceholders(opts Options, fresh ...string) {
	c.placeholders = opts.Placeholders[c.name]
	if len(c.placeholders) != len(fresh) {
		c.placeholders = fresh
	}
}
