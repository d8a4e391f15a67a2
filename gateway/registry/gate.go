// Package registry lets a sandbox read package registries and nothing more.
package registry

import (
	"errors"
	"net/http"

	"postern/dns/hostname"
	"postern/policy"
)

var protocols = map[string]*struct{}{"npm": {}, "pypi": {}, "go": {}, "cargo": {}, "maven": {}, "apt": {}, "oci": {}}

var errUnfinished = errors.New("the registry gate is not built yet")

type Gate struct{}
type Login struct {
	Host                            hostname.Pattern
	Kind, Paths, Username, Password string
	Plain, Bearer                   bool
}
type File struct {
	Path string
	Data []byte
}
type Pass struct{ Fact *policy.Registry }

func Describe(method string, segments []string, query map[string][]string, header http.Header) *policy.Registry {
	return nil
}

// Open returns a nil Gate, whose methods all work, if there are no specs.
func Open(specs []Spec, lockPaths []string) (*Gate, error) {
	if len(specs)+len(lockPaths) == 0 {
		return nil, nil
	}
	return nil, errUnfinished
}
func (g *Gate) Logins() []Login                                       { return nil }
func (g *Gate) Origins() []string                                     { return nil }
func (g *Gate) Pinned() map[string]string                             { return nil }
func (g *Gate) GuestEnv() []string                                    { return nil }
func (g *Gate) GuestFiles() []File                                    { return nil }
func (g *Gate) Covers(host string, port uint16) bool                  { return false }
func (g *Gate) Hint(host string, port uint16) string                  { return "" }
func (g *Gate) Check(r *http.Request, origin string) (*Pass, error)   { return nil, errUnfinished }
func (p *Pass) Trim(out http.Header)                                  {}
func (p *Pass) Inspect(resp *http.Response, alert func(string)) error { return errUnfinished }
