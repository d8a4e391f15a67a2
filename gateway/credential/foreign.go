package credential

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"postern/gateway/credential/internal/carrier"
	"postern/gateway/credential/internal/sigv4"
)

// guard returns a credential that keeps foreign keys from the target, or nil.
// With a key of its own, a guest could store data in another account at a host
// that policy allows.
func (p *Plan) guard() *credential {
	for _, c := range p.bound {
		if !c.spec.AllowForeignKeys {
			return c
		}
	}
	return nil
}

func (c *credential) advice() string {
	switch {
	case c.aws != nil:
		return "sign the Authorization header with $AWS_ACCESS_KEY_ID (presigned URLs do not work)"
	case c.spec.Env != "":
		return "send $" + c.spec.Env + " and nothing else"
	}
	return "send none"
}

// foreignKey says where r holds a credential that is not the sandbox's, or "".
func (p *Plan) foreignKey(r *http.Request) (place string) {
	if p.hasForeignKeyInPath() {
		return "the path"
	}
	for name, values := range r.Header {
		if p.isForeignHeader(name, values) && !p.keepsIssued(r.Header, name) {
			return fmt.Sprintf("the header %.64q", name)
		}
	}
	for name, value := range carrier.Parameters(r.URL.RawQuery) {
		if p.isForeignParameter(name, value) && !p.wasIssued(inQuery, name, value) {
			return fmt.Sprintf("the query parameter %.64q", name)
		}
	}
	return ""
}

func (p *Plan) isForeignHeader(name string, values []string) bool {
	if slices.ContainsFunc(p.uses, func(u use) bool { return u.fixedHeader() == name }) {
		return false // It is overwritten, so a client may fill it with anything.
	}
	if carrier.IsHeader(name) || slices.ContainsFunc(p.bound, func(c *credential) bool { return c.namesHeader(name) }) {
		return slices.ContainsFunc(values, p.set.isForeignValue)
	}
	return name == "Sec-Websocket-Protocol" && slices.ContainsFunc(values, carrier.InSubprotocol)
}

func (p *Plan) isForeignParameter(name, value string) bool {
	if slices.ContainsFunc(p.uses, func(u use) bool { return u.spec.Query != "" && u.fixedParameter() == name }) {
		return false
	}
	carries := carrier.IsParameter(name, value) || slices.ContainsFunc(p.bound, func(c *credential) bool { return c.namesParameter(name) })
	return carries && value != "" && !isMasked(value) && p.set.toSlots(value) != carrier.Slot
}

// isForeignValue reports whether a credential header holds more than placeholders.
func (s *Set) isForeignValue(value string) bool {
	if s.isPlaceholder(strings.TrimPrefix(value, "Bearer ")) {
		return false // Nearly all are, and need no parsing.
	}
	if login, ok := carrier.DecodeBasic(value); ok {
		return strings.Contains(login, carrier.Slot) || !carrier.OnlySlotsInLogin(s.toSlots(login))
	}
	if auth, ok := sigv4.ParseAuthorization(value); ok {
		return s.toSlots(auth.KeyID) != carrier.Slot
	}
	return !carrier.OnlySlots(s.toSlots(value))
}

func (s *Set) isPlaceholder(text string) bool {
	return slices.ContainsFunc(s.credentials, func(c *credential) bool { return slices.Contains(c.placeholders, text) })
}

func (s *Set) toSlots(text string) string {
	for _, c := range s.credentials {
		for _, placeholder := range c.placeholders {
			text = strings.ReplaceAll(text, placeholder, carrier.Slot)
		}
	}
	return text
}
