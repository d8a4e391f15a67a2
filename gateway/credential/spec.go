// Package credential keeps secrets outside the guest. The guest holds
// placeholders; a [Plan] attaches the real values to requests for the hosts
// that they are bound to, and scrubs them from what comes back.
package credential

import (
	"time"

	"postern/dns/hostname"
)

// A Spec describes one credential. It holds no secret, only sources: each is
// env:NAME, file:PATH or exec:COMMAND.
type Spec struct {
	// Hosts get the credential. A host with no port means HTTPS on 443.
	Hosts []hostname.Pattern `yaml:"hosts"`
	// Methods narrows the binding. The default is every method but TRACE.
	Methods []string `yaml:"methods,omitempty"`
	// Paths narrows the binding to globs, in which * stays within one segment
	// and ** does not. The default is every path.
	Paths []string `yaml:"paths,omitempty"`

	// From is the source of the secret: the value itself, or the client secret
	// or key of the kind that is chosen below.
	From string `yaml:"from,omitempty"`
	// TTL is how long the output of an exec: source is used. The default is
	// five minutes.
	TTL time.Duration `yaml:"ttl,omitempty"`

	// Env names the guest's variable that holds the placeholder.
	Env string `yaml:"env,omitempty"`
	// PlaceholderPrefix starts the placeholder, for clients that check the
	// shape of a key. By default a secret of a well-known shape gets one like it.
	PlaceholderPrefix string `yaml:"placeholder_prefix,omitempty"`
	// PlaceholderHeaders adds to the headers in which the placeholder is swapped.
	PlaceholderHeaders []string `yaml:"placeholder_headers,omitempty"`
	// PlaceholderPaths are starts of paths, such as /bot<key>, in which it is swapped.
	PlaceholderPaths []string `yaml:"placeholder_paths,omitempty"`
	// PlaceholderFields are the fields of a form or a JSON body in which it is swapped.
	PlaceholderFields []string `yaml:"placeholder_fields,omitempty"`
	// PlaceholderMessages are the fields of JSON messages on a WebSocket, or whole
	// messages such as "PASS <key>", in which it is swapped.
	PlaceholderMessages []string `yaml:"placeholder_messages,omitempty"`
	// GitUsername goes with the placeholder in git. The default is x-access-token.
	GitUsername string `yaml:"git_username,omitempty"`

	// Header is always set.
	Header string `yaml:"header,omitempty"`
	// Scheme, such as Bearer, goes before the value in Header.
	Scheme string `yaml:"scheme,omitempty"`
	// Basic always sets the Authorization header.
	Basic *Basic `yaml:"basic,omitempty"`
	// Query names a parameter. With Env the placeholder is swapped there;
	// without, it is always set.
	Query string `yaml:"query,omitempty"`

	// At most one of these kinds is set. With none, From gives the value to send.
	OAuth2            *OAuth2            `yaml:"oauth2,omitempty"`
	GitHubApp         *GitHubApp         `yaml:"github_app,omitempty"`
	AWS               *AWS               `yaml:"aws,omitempty"`
	ClientCertificate *ClientCertificate `yaml:"client_certificate,omitempty"`

	// AllowHTTP lets the secret travel without TLS.
	AllowHTTP bool `yaml:"allow_http,omitempty"`
	// AllowForeignKeys lets the guest bring credentials of its own to Hosts.
	AllowForeignKeys bool `yaml:"allow_foreign_keys,omitempty"`
	// AllowEchoes leaves the bodies of responses unscrubbed.
	AllowEchoes bool `yaml:"allow_echoes,omitempty"`
}

// Basic is the public half of a Basic login. The secret is the password, or
// the user name if Username is empty.
type Basic struct {
	Username string `yaml:"username,omitempty"`
	Password string `yaml:"password,omitempty"`
}

// OAuth2 gets access tokens. [Spec.From] is the client secret, which a public
// client with a refresh token may leave out.
type OAuth2 struct {
	TokenURL string   `yaml:"token_url"`
	ClientID string   `yaml:"client_id"`
	Scopes   []string `yaml:"scopes,omitempty"`
	// Params are added to the token request, such as an audience.
	Params map[string]string `yaml:"params,omitempty"`
	// RefreshToken is a source. With none, the grant is client_credentials. A
	// file: source is rewritten when the server rotates the token.
	RefreshToken string `yaml:"refresh_token,omitempty"`
}

// GitHubApp mints installation tokens. [Spec.From] is the app's private key.
type GitHubApp struct {
	// AppID is the app's ID or its client ID.
	AppID          string `yaml:"app_id"`
	InstallationID int64  `yaml:"installation_id"`
	// Repositories and Permissions limit each token. Both are required.
	Repositories []string          `yaml:"repositories"`
	Permissions  map[string]string `yaml:"permissions"`
	// APIURL is https://api.github.com by default.
	APIURL string `yaml:"api_url,omitempty"`
}

// AWS signs again what the guest signed with placeholder keys. [Spec.From] is
// the secret access key, or, with no AccessKeyID, the JSON that a
// credential_process prints.
type AWS struct {
	// AccessKeyID and SessionToken are sources.
	AccessKeyID  string `yaml:"access_key_id,omitempty"`
	SessionToken string `yaml:"session_token,omitempty"`
	// Services lists signing names. The default is all but those that hand out
	// credentials, such as sts and iam.
	Services []string `yaml:"services,omitempty"`
	// Regions is every region by default.
	Regions []string `yaml:"regions,omitempty"`
}

// ClientCertificate is presented upstream. [Spec.From] is its private key in PEM.
type ClientCertificate struct {
	// Chain is the source of the certificates in PEM, leaf first. By default
	// they are in the same source as the key.
	Chain string `yaml:"chain,omitempty"`
}
