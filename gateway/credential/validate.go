package credential

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"golang.org/x/net/http/httpguts"

	"postern/gateway/credential/internal/carrier"
	"postern/gateway/credential/internal/secret"
)

var (
	validName   = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}$`)
	validPrefix = regexp.MustCompile(`^(?:[!-~][ -~]{0,63})?$`)
	validField  = regexp.MustCompile(`^[\w$@:\[\]-]+(?:\.[\w$@:\[\]-]+)*$`)
	validQuery  = regexp.MustCompile(`^[A-Za-z0-9_.$-]{0,128}$`)
	// These frame or route a message, so they cannot carry a credential.
	reservedHeaders = []string{
		"host", "connection", "content-length", "content-encoding", "transfer-encoding", "upgrade",
		"te", "trailer", "keep-alive", "expect", "proxy-authorization", "proxy-connection",
	}
)

func (s Spec) validate() error {
	for _, check := range []func() error{s.validateBinding, s.validateKind, s.validatePlaceholder, s.validateSwaps, s.validatePlace} {
		if err := check(); err != nil {
			return err
		}
	}
	return nil
}

func (s Spec) validateBinding() error {
	if len(s.Hosts) == 0 {
		return errors.New("it is bound to no host: list them under `hosts`")
	}
	for _, method := range s.Methods {
		if !httpguts.ValidHeaderFieldName(method) || method == "*" {
			return fmt.Errorf("%q is not a method: write a list, as in `methods: [GET, HEAD]`", method)
		}
	}
	for _, path := range s.Paths {
		if !strings.HasPrefix(path, "/") || !doublestar.ValidatePattern(path) {
			return fmt.Errorf("%q is not a path pattern: start it with /, as in /repos/acme/**", path)
		}
	}
	return nil
}

func (s Spec) validateKind() error {
	kinds := count(s.OAuth2 != nil, s.GitHubApp != nil, s.AWS != nil, s.ClientCertificate != nil)
	places := count(s.Env != "", s.Header != "", s.Basic != nil, s.Query != "")
	switch {
	case kinds > 1:
		return errors.New("it has more than one of `oauth2`, `github_app`, `aws` and `client_certificate`: make each a credential of its own")
	case s.From == "" && (s.OAuth2 == nil || s.OAuth2.RefreshToken == ""):
		return errors.New("it has no source: add `from: env:NAME`, `from: file:PATH` or `from: exec:COMMAND`")
	case s.TTL < 0:
		return errors.New("`ttl` is negative: write a duration, as in `ttl: 10m`")
	case kinds == 0 && places == 0:
		return errors.New("nothing says how to send it: add `env`, `header`, `basic` or `query`, or a kind such as `aws: {}`")
	case places > 0 && (s.AWS != nil || s.ClientCertificate != nil):
		return errors.New("`aws` and `client_certificate` are sent in their own way: remove `env`, `header`, `basic` and `query`")
	case s.AllowHTTP && s.ClientCertificate != nil:
		return errors.New("a client certificate needs TLS: remove `allow_http`")
	}
	return nil
}

func (s Spec) validatePlaceholder() error {
	switch {
	case s.Env == "" && (s.PlaceholderPrefix != "" || len(s.PlaceholderHeaders) > 0 || s.GitUsername != ""):
		return errors.New("`placeholder_prefix`, `placeholder_headers` and `git_username` are about a placeholder: add `env`")
	case s.Env != "" && !secret.IsVariableName(s.Env):
		return errors.New("`env` is the name of a variable in the guest: use letters, digits and _")
	case !validPrefix.MatchString(s.PlaceholderPrefix) || strings.ContainsAny(s.PlaceholderPrefix, "\"'`\\%*"):
		return errors.New("`placeholder_prefix` takes up to 64 printable ASCII characters, but no quote, backslash, % or *, and no space first")
	case !isUsername(s.GitUsername):
		return errors.New("`git_username` cannot hold a colon or a control character")
	}
	for _, name := range s.PlaceholderHeaders {
		if err := validateHeaderName("placeholder_headers", name); err != nil {
			return err
		}
	}
	return nil
}

func (s Spec) validateSwaps() error {
	if s.Env == "" && len(s.PlaceholderPaths)+len(s.PlaceholderFields)+len(s.PlaceholderMessages) > 0 {
		return errors.New("`placeholder_paths`, `placeholder_fields` and `placeholder_messages` are about a placeholder: add `env`")
	}
	if len(s.PlaceholderPaths) > 0 && strings.ContainsAny(s.PlaceholderPrefix, "/;?#") {
		return errors.New("a placeholder in a path stays within one segment: take / ; ? and # out of `placeholder_prefix`")
	}
	// No entry is repeated: it may be a pasted URL or message, key and all.
	for i, pattern := range s.PlaceholderPaths {
		if _, ok := carrier.ParsePathPlace(pattern); !ok {
			return fmt.Errorf("entry %d of `placeholder_paths` is not the start of a path with one <key> in it: write it as /bot<key>, with no host or query, and * only for a whole segment", i+1)
		}
	}
	for i, field := range s.PlaceholderFields {
		if !validField.MatchString(field) {
			return fmt.Errorf("entry %d of `placeholder_fields` is not the name of a field: write it as api_key, or as auth.token for one inside another", i+1)
		}
	}
	for i, place := range s.PlaceholderMessages {
		if !validField.MatchString(place) && strings.Count(place, carrier.KeyMark) != 1 {
			return fmt.Errorf("entry %d of `placeholder_messages` is neither a JSON field, such as auth.token, nor a whole message with one <key> in it, such as \"PASS <key>\"", i+1)
		}
	}
	return nil
}

func (s Spec) validatePlace() error {
	switch {
	case count(s.Header != "", s.Basic != nil, s.Query != "") > 1:
		return errors.New("it has more than one of `header`, `basic` and `query`: keep the one that the host reads")
	case s.Scheme != "" && (s.Header == "" || !httpguts.ValidHeaderFieldName(s.Scheme)):
		return errors.New("`scheme` is one word that goes with `header`, as in `header: Authorization` and `scheme: Bearer`")
	case !validQuery.MatchString(s.Query):
		return errors.New("`query` is the name of one parameter, as in `query: api_key`")
	case s.Basic != nil && s.Basic.Username != "" && s.Basic.Password != "":
		return errors.New("`basic` has a user name and a password, but one of them comes from `from`: remove it")
	case s.Basic != nil && !isUsername(s.Basic.Username):
		return errors.New("`basic.username` cannot hold a colon or a control character")
	case s.Header != "":
		return validateHeaderName("header", s.Header)
	}
	return nil
}

func validateHeaderName(key, name string) error {
	if !httpguts.ValidHeaderFieldName(name) {
		// Not repeated: it may be a whole header line, value and all.
		return fmt.Errorf("`%s` takes only a header's name, such as X-Token; a word such as Bearer goes in `scheme`", key)
	}
	if slices.Contains(reservedHeaders, strings.ToLower(name)) {
		return fmt.Errorf("`%s`: %s belongs to the connection and cannot carry a credential", key, name)
	}
	return nil
}

func isUsername(name string) bool {
	return !strings.Contains(name, ":") && httpguts.ValidHeaderFieldValue(name)
}

func count(conditions ...bool) (n int) {
	for _, holds := range conditions {
		if holds {
			n++
		}
	}
	return n
}
