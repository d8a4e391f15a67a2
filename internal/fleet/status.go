package fleet

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"strings"
)

// A server has these routes and believes these headers only on a router's connection. A router passes on no caller's call for them.
const (
	// StatusPath answers GET with a Status.
	StatusPath = "/postern/fleet/status"
	// TurnPath makes creates with one Idempotency-Key take turns. POST waits for the turn, answers with the Note of the
	// turn before, and stays open for as long as the turn lasts. PUT replaces the note, and DELETE also ends the turn.
	// Their parameters are key, holder, and the note's server and sandbox. POST keeps its note only if there was none.
	TurnPath = "/postern/fleet/turn"

	// CallerHeader has the address of the router's caller, and CallerTLSHeader is set if that one used TLS.
	CallerHeader    = HeaderPrefix + "Caller"
	CallerTLSHeader = HeaderPrefix + "Caller-Tls"
	// MissingHeader marks the answer that a sandbox is not there.
	MissingHeader = HeaderPrefix + "Missing"

	// StatusFormat changes when a router of an earlier release could no longer use a server.
	StatusFormat = 1
)

// A Status is what a server tells routers of itself.
type Status struct {
	Format int    `json:"format"`
	Name   string `json:"name"`
	// Instance tells apart two processes that have one name.
	Instance string `json:"instance"`
	Domain   string `json:"domain"`
	HasStore bool   `json:"has_store"`
	Draining bool   `json:"draining"`
	Running  int64  `json:"running"`
	Limit    int64  `json:"limit"`
	// Warm has the sorted names of what starts quickly there, in lower case.
	Warm []string `json:"warm"`
	// Keys has the API keys by their KeyDigest.
	Keys map[string]KeyStatus `json:"keys"`
}

// A KeyStatus describes one API key on one server.
type KeyStatus struct {
	Name string `json:"name"`
	// Builds says that the server has builds of this key's which no other server has.
	Builds bool `json:"builds"`
}

// A Note says what became of the last create with an Idempotency-Key.
type Note struct {
	// Server is the one that it was last sent to.
	Server string `json:"server,omitempty"`
	// Sandbox is set once it is known to have made one.
	Sandbox string `json:"sandbox,omitempty"`
}

// APIKey returns the key that a request has, or "".
func APIKey(r *http.Request) string {
	return cmp.Or(r.Header.Get("X-API-Key"), strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
}

// KeyDigest is how a Status names an API key.
func KeyDigest(key string) string {
	digest := sha256.Sum256([]byte(key))
	return hex.EncodeToString(digest[:])
}
