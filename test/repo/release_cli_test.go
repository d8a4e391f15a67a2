package repo

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"postern/internal/cli"
	"postern/internal/config"
	"postern/test/want"
)

func rootCommand() *cobra.Command {
	command := cli.Root()
	command.InitDefaultVersionFlag()
	return command
}

func listCommands(command *cobra.Command) []string {
	path := command.CommandPath()
	lines := []string{path}
	for _, alias := range command.Aliases {
		lines = append(lines, command.Parent().CommandPath()+" "+alias)
	}
	addFlag := func(flag *pflag.Flag) {
		value := " VALUE"
		if flag.NoOptDefVal != "" {
			value = ""
		}
		lines = append(lines, path+" --"+flag.Name+value)
		if flag.Shorthand != "" {
			lines = append(lines, path+" -"+flag.Shorthand+" is --"+flag.Name)
		}
	}
	command.LocalFlags().VisitAll(addFlag)
	command.InheritedFlags().VisitAll(addFlag)
	for _, child := range command.Commands() {
		lines = append(lines, listCommands(child)...)
	}
	return lines
}

func TestOnlyABreakInTheCommandsIsReported(t *testing.T) {
	list := func(name string, define func(*pflag.FlagSet)) []string {
		top := &cobra.Command{Use: "p"}
		child := &cobra.Command{Use: name}
		top.AddCommand(child)
		define(child.Flags())
		return listCommands(top)
	}
	released := list("run", func(f *pflag.FlagSet) { f.BoolP("tty", "t", false, "") })
	for _, c := range []struct {
		command string
		define  func(*pflag.FlagSet)
		gone    []string
	}{
		{"start", func(f *pflag.FlagSet) { f.BoolP("tty", "t", false, "") }, []string{"p run", "p run --tty", "p run -t is --tty"}},
		{"run", func(*pflag.FlagSet) {}, []string{"p run --tty", "p run -t is --tty"}},
		{"run", func(f *pflag.FlagSet) { f.Bool("tty", false, "") }, []string{"p run -t is --tty"}},
		{"run", func(f *pflag.FlagSet) { f.StringP("tty", "t", "", "") }, []string{"p run --tty"}},
		{"run", func(f *pflag.FlagSet) {
			f.BoolP("tty", "t", false, "new help")
			f.Int("added", 0, "")
		}, nil},
	} {
		want.Equal(t, missing(released, list(c.command, c.define)), c.gone)
	}
}

// configSections are the maps of a config file, each as a file with room for one entry. The keys of a
// credential are the tags of credential.Spec, and are held with the Go API.
var configSections = map[string]string{
	"":                      "{%s}",
	"limits.":               "limits: {%s}",
	"keys.NAME.":            "keys: {name: {%s}}",
	"profiles.NAME.":        "profiles: {name: {%s}}",
	"profiles.NAME.limits.": "profiles: {name: {limits: {%s}}}",
}

// configWords returns every string in the config package that could be a key.
func configWords(t *testing.T) []string {
	words := stringsIn(t, os.DirFS(root), "internal/config", regexp.MustCompile(`^[a-z][a-z0-9_-]*$`))
	slices.Sort(words)
	return slices.Compact(words)
}

// listConfigKeys returns those of words that the real reader takes for keys, in each section.
func listConfigKeys(t *testing.T, words []string) []string {
	file := filepath.Join(t.TempDir(), "config.yaml")
	reads := func(content string) bool {
		want.NoError(t, os.WriteFile(file, []byte(content), 0o600))
		options := config.Options{File: file}
		return options.ReadFile(pflag.NewFlagSet("", pflag.ContinueOnError)) == nil
	}
	var lines []string
	for prefix, section := range configSections {
		for _, word := range words {
			key := strings.ReplaceAll(word, "-", "_")
			if reads(fmt.Sprintf(section, key+": null")) || reads(fmt.Sprintf(section, key+": {}")) {
				lines = append(lines, prefix+key)
			}
		}
	}
	return lines
}

func TestAConfigKeyIsListedOnlyWhereItIsRead(t *testing.T) {
	listed := listConfigKeys(t, []string{"body-size", "no-such-key"})
	slices.Sort(listed)
	want.Equal(t, listed, []string{"limits.body_size", "profiles.NAME.limits.body_size"})
}
