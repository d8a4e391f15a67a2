package config

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"postern/dns/hostname"
	"postern/gateway/registry"
	"postern/internal/machine/image/oci"
)

// BaseProfile is the profile that the top of a config file and the flags describe.
const BaseProfile = "base"

// Serve is for `postern serve`.
type Serve struct {
	Name, TLSCert, TLSKey   string
	MaxSandboxes, MaxStored int
	Drain                   time.Duration
	// Store is the address of the fleet's store, and FleetKey the file of its key. Each may be empty.
	Store, FleetKey string
	// Domain is empty for localhost.
	Domain string
	// PublicPorts lets a profile's sandboxes take traffic with no token.
	PublicPorts bool

	// BuildProfile and ImageRegistries are each profile's own.
	BuildProfile            string
	ImageRegistries         []oci.Scope
	BuildTimeout            time.Duration
	MaxBuilds, MaxTemplates int
	TemplateDisk            int64

	// TotalMemory is limits.total_memory. [Options.TotalMemory] knows its default.
	TotalMemory int64
	// Profiles are those besides BaseProfile.
	Profiles map[string]*Options
	Keys     map[string]*Key
	Prices   Prices
}

// A Key is an API key, and what it may do.
type Key struct {
	// From is env:NAME or file:PATH.
	From     string
	Profiles []string
	// Approve lets it answer its own sandboxes' requests for access.
	Approve bool
}

var (
	serverName = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?$`)
	entryName  = regexp.MustCompile(`^[A-Za-z0-9][\w.-]{0,63}$`)
)

func parseServerName(text string) (string, error) {
	if !serverName.MatchString(text) {
		return "", errors.New("use up to 40 lower-case letters, digits and inner dashes")
	}
	return text, nil
}

// ParseDomain reads the value of --domain.
func ParseDomain(text string) (string, error) {
	pattern, err := hostname.ParsePattern(text)
	if err != nil || pattern.Subdomains || pattern.Port != 0 {
		return "", errors.New("write a name alone, such as sandboxes.example, with no scheme, star or port")
	}
	return pattern.Host, nil
}

// eachNamed reads a map from names to maps.
func eachNamed(node *yaml.Node, read func(name string, value *yaml.Node) error) error {
	if node.Kind != yaml.MappingNode {
		return at(node, errors.New("expected lines of the form NAME: SETTINGS"))
	}
	seen := map[string]bool{}
	for pair := range slices.Chunk(node.Content, 2) {
		name := pair[0].Value
		if !entryName.MatchString(name) || seen[name] {
			return at(pair[0], errors.New("a name is used once, and has up to 64 letters, digits, dots, - and _"))
		}
		seen[name] = true
		if err := read(name, dealias(pair[1])); err != nil {
			return err
		}
	}
	return nil
}

func (o *Options) readKeys(node *yaml.Node) error {
	o.Serve.Keys = map[string]*Key{}
	return eachNamed(node, func(name string, value *yaml.Node) error {
		k := &Key{}
		o.Serve.Keys[name] = k
		return keys{
			"from": scalars(one(&k.From, parseText)), "profiles": scalars(many(&k.Profiles, parseText)), "approve": scalars(one(&k.Approve, strconv.ParseBool)),
		}.read(value)
	})
}

// inherited returns what a profile starts from: the settings that restrict, or only describe the host.
func (o *Options) inherited() *Options {
	p := &Options{Machine: o.Machine, Audit: o.Audit, Alarm: o.Alarm, Limits: o.Limits, Network: o.Network}
	p.Credentials.Dir = o.Credentials.Dir
	p.Network.Services = nil
	p.Machine.Pool = 0
	p.Policy.AskTimeout = o.Policy.AskTimeout
	p.Policy.Approver = o.Policy.Approver
	p.Policy.ApproverKey = o.Policy.ApproverKey
	// A profile adds to these lists, so it needs its own.
	p.Policy.Guardrails = slices.Clone(o.Policy.Guardrails)
	p.Policy.Findings = slices.Clone(o.Policy.Findings)
	p.Audit.Labels = slices.Clone(o.Audit.Labels)
	p.Audit.Redact = slices.Clone(o.Audit.Redact)
	p.Audit.Capture = slices.Clone(o.Audit.Capture)
	p.Network.InternalHosts = slices.Clone(o.Network.InternalHosts)
	p.Network.InternalRanges = slices.Clone(o.Network.InternalRanges)
	p.Network.CAs = slices.Clone(o.Network.CAs)
	p.Serve.ImageRegistries = slices.Clone(o.Serve.ImageRegistries)
	p.Alarm.ProtectPaths = slices.Clone(o.Alarm.ProtectPaths)
	p.Alarm.Canaries = slices.Clone(o.Alarm.Canaries)
	return p
}

// inheritAge follows a profile's own settings, since an age with no dated registry stops the start.
func (p *Policy) inheritAge(base *Policy) {
	if slices.ContainsFunc(p.Registries, registry.Spec.HasDates) {
		p.MinAge = cmp.Or(p.MinAge, base.MinAge)
		p.AsOf = cmp.Or(p.AsOf, base.AsOf)
	}
}

// readProfiles runs last, since each profile inherits from the rest of the file.
func (o *Options) readProfiles(node *yaml.Node, file credentialFile) error {
	o.Serve.Profiles = map[string]*Options{}
	return eachNamed(node, func(name string, value *yaml.Node) error {
		if name == BaseProfile {
			return at(value, fmt.Errorf("the profile %s is the top of this file: move these settings there", name))
		}
		p := o.inherited()
		o.Serve.Profiles[name] = p
		own := p.keys(pflag.NewFlagSet("", pflag.ContinueOnError), ForServe, file.Profiles[name])
		for _, shared := range []string{"audit", "listen", "name", "tls-cert", "tls-key", "max-sandboxes", "max-stored", "drain", "store", "fleet-key", "domain", "build-timeout", "max-builds", "max-templates", "template-disk"} {
			delete(own, shared)
		}
		if err := own.read(value); err != nil {
			return err
		}
		p.Policy.inheritAge(&o.Policy)
		if p.Serve.TotalMemory != 0 {
			return at(value, errors.New("limits.total_memory is for the whole server: move it to the limits at the top of this file"))
		}
		return nil
	})
}
