package config

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"strings"

	"postern/gateway/credential"
	"postern/internal/preset"
)

// AgentUsage is the help for --agent.
func AgentUsage() string {
	return "set up for the coding agent `NAME`: " + strings.Join(preset.Names(), ", ") + ", or a preset's folder"
}

// AgentRego returns the agent's rules by file name, if there is an agent.
func (o *Options) AgentRego() map[string]string {
	if o.Agent == nil {
		return nil
	}
	return map[string]string{o.Agent.RegoName(): o.Agent.Rego}
}

// ApplyAgent adds the agent's credential and memory, where o has none of its own, and returns the login that it chose.
func (o *Options) ApplyAgent() (preset.Login, error) {
	if o.Agent.Memory != "" && o.Machine.VMM != "none" {
		memory, err := ParseSize(o.Agent.Memory)
		if err != nil {
			return preset.Login{}, fmt.Errorf("the memory of the agent %s: %w", o.Agent.Name, err)
		}
		o.Machine.Memory = cmp.Or(o.Machine.Memory, memory)
	}
	own, err := o.Credentials.Specs()
	if err != nil || len(o.Agent.Logins) == 0 {
		return preset.Login{}, err
	}
	for _, login := range o.Agent.Logins {
		if givesVariable(own, login.Variable) {
			return login, nil
		}
	}
	var variables []string
	for _, login := range o.Agent.Logins {
		if strings.TrimSpace(os.Getenv(login.Variable)) != "" {
			return login, o.Credentials.addLogin(login)
		}
		variables = append(variables, login.Variable)
	}
	return preset.Login{}, fmt.Errorf("--agent %s needs a key: set %s on this host, where it stays", o.Agent.Argument(), strings.Join(variables, " or "))
}

func givesVariable(specs map[string]credential.Spec, variable string) bool {
	for _, spec := range specs {
		if spec.Env == variable {
			return true
		}
	}
	return false
}

func (c *Credentials) addLogin(login preset.Login) error {
	if _, taken := c.Named[login.Variable]; taken {
		return fmt.Errorf("the credential %s has the name of the agent's own: rename it, or give it `env: %[1]s` to use it for the agent", login.Variable)
	}
	spec := login.Credential
	spec.From = "env:" + login.Variable
	spec.Env = login.Variable
	// Other copies of the options share the map.
	named := map[string]credential.Spec{login.Variable: spec}
	maps.Copy(named, c.Named)
	c.Named = named
	return nil
}
