//go:build linux

package sandbox

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"postern/internal/machine"
	"postern/internal/machine/image"
	"postern/internal/preset"
)

func (p *Profile) loadAgent(context.Context) (err error) {
	agent := p.options.Agent
	if agent == nil {
		return nil
	}
	p.login, err = p.options.ApplyAgent()
	if err != nil || p.options.Machine.Image != "" || p.options.Machine.VMM == machine.None {
		return err
	}
	p.options.Machine.Image = agent.Image()
	found, err := image.Find(agent.Image())
	if errors.Is(err, image.ErrChanged) {
		return fmt.Errorf("the agent %s cannot start (%w): run `postern setup --agent %s`", agent.Name, image.ErrChanged, agent.Argument())
	} else if err != nil {
		return fmt.Errorf("the agent %s has no image yet: run `postern setup --agent %s`, or name your own with --image", agent.Name, agent.Argument())
	}
	if !found.Agent.Equal(new(image.Agent(agent.Install))) {
		p.Notifier.Always(fmt.Sprintf("the image %s does not have the packages that the preset names now: run `postern setup --agent %s` to update it", agent.Image(), agent.Argument()))
	}
	return nil
}

// userOfImage keeps an agent from running as root unless --user says so. With no
// machine, another user would be a real one of the host.
func (g *Guest) userOfImage(user string) string {
	name, _, _ := strings.Cut(user, ":")
	if g.options.Agent != nil && g.options.Machine.VMM != machine.None && slices.Contains([]string{"", "root", "0"}, name) {
		return preset.User
	}
	return user
}

func (g *Guest) agentSettings() preset.Settings {
	if g.options.Agent == nil {
		return preset.Settings{}
	}
	return g.options.Agent.With(g.profile.login.Settings)
}

func (g *Guest) agentFiles() (files []machine.File, err error) {
	values := preset.Values{Workspace: g.Machine().WorkspaceDir()}
	for _, entry := range g.credentials.GuestEnv() {
		if placeholder, found := strings.CutPrefix(entry, g.profile.login.Variable+"="); found {
			values.Placeholder = placeholder
		}
	}
	contents, err := g.agentSettings().Fill(values)
	for _, path := range slices.Sorted(maps.Keys(contents)) {
		files = append(files, machine.File{Path: path, Data: []byte(contents[path])})
	}
	return files, err
}
