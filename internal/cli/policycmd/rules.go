package policycmd

import (
	"fmt"

	"github.com/spf13/cobra"

	"postern/dns/hostname"
	"postern/gateway/registry"
	"postern/internal/config"
	"postern/internal/preset"
	"postern/policy"
)

// A ruleOptions has the settings with which `postern run` makes its policy and guardrails.
type ruleOptions struct{ options config.Options }

func ruleFlags(cmd *cobra.Command) *ruleOptions {
	r := &ruleOptions{}
	o, flags := &r.options.Policy, cmd.Flags()
	flags.SortFlags = false
	flags.StringArrayVar(&o.Paths, "policy", nil, "the Rego file, folder, OPA bundle or archived policy at `PATH`")
	flags.StringArrayVar(&o.Data, "data", nil, "give the policy the JSON or YAML in `FILE`")
	patterns := func(list *[]hostname.Pattern) func(string) error {
		return func(given string) error {
			pattern, err := hostname.ParsePattern(given)
			*list = append(*list, pattern)
			return err
		}
	}
	flags.Func("allow", "also allow HTTP(S) to `HOST[:PORT]`", patterns(&o.Allow))
	flags.Func("allow-tcp", "also allow a tunnel to `HOST:PORT`", patterns(&o.AllowTCP))
	flags.Func("registry", "also allow downloads from `KIND[=URL]`", func(given string) error {
		spec, err := registry.ParseSpec(given)
		o.Registries = append(o.Registries, spec)
		return err
	})
	flags.Func("agent", config.AgentUsage(), func(given string) (err error) {
		r.options.Agent, err = preset.Load(given)
		return err
	})
	flags.StringArrayVar(&o.Guardrails, "guardrail", nil, "ask the policy at `PATH` too")
	flags.StringVar(&r.options.File, "config", "", "take these settings from the YAML in `FILE` too")
	cmd.MarkFlagsOneRequired("policy", "allow", "allow-tcp", "registry", "agent", "guardrail", "config")
	return r
}

// load returns a nil policy if the settings name only guardrails.
func (r *ruleOptions) load(cmd *cobra.Command) (own *policy.Policy, guardrails []*policy.Policy, err error) {
	if err := r.options.ReadFile(cmd.Flags()); err != nil {
		return nil, nil, err
	}
	o := r.options.Policy
	if o.BundleURL != "" {
		return nil, nil, fmt.Errorf("%s has a bundle_url, and this command fetches nothing: leave that out, and pass the bundle's file with --policy", r.options.File)
	}
	if len(o.Findings)+len(r.options.Audit.Redact)+len(o.Locks) > 0 {
		fmt.Fprintln(cmd.ErrOrStderr(), "postern: warning: this command does not apply the config's findings, redact or lock, so a gateway may answer otherwise")
	}
	for _, path := range o.Guardrails {
		guardrail, err := policy.Load(cmd.Context(), policy.Sources{Paths: []string{path}, Guardrail: true})
		if err != nil {
			return nil, nil, err
		}
		guardrails = append(guardrails, guardrail)
	}
	if len(o.Paths)+len(o.Data)+len(o.Allow)+len(o.AllowTCP)+len(o.Registries) == 0 && r.options.Agent == nil && len(guardrails) > 0 {
		return nil, guardrails, nil
	}
	gate, err := registry.Open(o.Registries, nil)
	if err != nil {
		return nil, nil, err
	}
	own, err = policy.Load(cmd.Context(), policy.Sources{
		Paths: o.Paths, Data: o.Data, Allow: o.Allow, AllowTCP: o.AllowTCP, Registries: gate.Origins(), Presets: r.options.AgentRego(),
	})
	return own, guardrails, err
}
