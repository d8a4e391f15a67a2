package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"postern/dns/hostname"
	"postern/gateway/credential"
	"postern/gateway/registry"
	"postern/internal/preset"
	"postern/internal/text"
)

const maxFileBytes = 8 << 20

// ReadFile adds the settings in o.File, if there is one. Its lists add to those
// of the flags, and its other values yield to a flag that was given.
func (o *Options) ReadFile(given *pflag.FlagSet) error {
	if o.File == "" {
		return nil
	}
	content, err := readLimited(o.File)
	if err != nil {
		return fmt.Errorf("--config: %w", err)
	}
	if err := o.readYAML(text.Clean(content), given); err != nil {
		return errors.New(linePrefix.ReplaceAllString(err.Error(), strings.ReplaceAll(o.File, "$", "$$")+":${1} "))
	}
	return nil
}

var linePrefix = regexp.MustCompile(`^(?:yaml: )?(?:line (\d+:) )?`)

func readLimited(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if len(content) > maxFileBytes {
		return nil, fmt.Errorf("%s is larger than %d MiB", path, maxFileBytes>>20)
	}
	return content, err
}

func (o *Options) readYAML(content []byte, given *pflag.FlagSet) error {
	var document, second yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(content))
	if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
		return nil
	} else if err != nil {
		return withSyntaxHint(err, content)
	}
	if err := decoder.Decode(&second); err == nil && second.Content[0].Tag != "!!null" {
		return at(&second, errors.New("a second document starts here: keep all settings in one"))
	} else if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	dir, err := filepath.Abs(filepath.Dir(o.File))
	if err != nil {
		return err
	}
	o.Credentials.Dir = dir
	file, badCredential := decodeCredentials(content)
	var profiles *yaml.Node
	top := o.keys(given, forAll, file)
	top["prices"] = o.readPrices
	top["keys"], top["profiles"] = o.readKeys, func(node *yaml.Node) error {
		profiles = node
		return nil
	}
	// Other faults come first: their messages are better.
	err = top.read(document.Content[0])
	if err == nil && profiles != nil {
		err = o.readProfiles(profiles, file)
	}
	if err := cmp.Or(err, badCredential); err != nil {
		return err
	}
	return o.checkEmpty(document.Content[0], profiles)
}

// withSyntaxHint names what a copy from a web page or a chat often leaves in a file. The parser's error does not.
func withSyntaxHint(err error, content []byte) error {
	for _, leftover := range []struct{ text, hint string }{
		{"\n\t", "indent with spaces, not tabs"},
		{"\u00a0", "replace the file's no-break spaces with plain ones"},
		{"```", "remove the lines with ```"},
	} {
		if bytes.Contains(content, []byte(leftover.text)) {
			return fmt.Errorf("%w: %s", err, leftover.hint)
		}
	}
	return err
}

// keys returns those of the given commands.
func (o *Options) keys(given *pflag.FlagSet, of Command, file credentialFile) keys {
	all := keys{
		"credentials": func(*yaml.Node) error {
			o.Credentials.Named = file.Credentials
			return nil
		},
		"internal":      scalars(setter{set: o.Network.addInternal, repeated: true}),
		"address-range": scalars(one(&o.Network.AddressRange, parseRange)),
		"findings":      scalars(many(&o.Policy.Findings, parseFinding)),
		"redact":        scalars(many(&o.Audit.Redact, parseText)),
		"limits":        o.limitKeys().read,
	}
	for _, g := range o.groups() {
		for _, s := range g.settings {
			if s.of&of != 0 && s.name != "config" {
				all[s.name] = scalars(s.fromFile(o.Credentials.Dir, given))
			}
		}
	}
	all["registry"] = o.readRegistries
	return all
}

// fromFile returns the value as a config file in dir sets it.
func (s setting) fromFile(dir string, given *pflag.FlagSet) setter {
	own := s.value.(setter)
	return setter{repeated: own.repeated, set: func(value string) error {
		if !own.repeated && given.Changed(s.name) {
			return nil
		}
		if s.isPath() && value != "" || s.name == "agent" && preset.IsFolder(value) {
			value = resolvePath(dir, value)
		}
		return own.set(value)
	}}
}

func resolvePath(dir, path string) string {
	if rest, atHome := strings.CutPrefix(path, "~/"); atHome {
		if home, err := os.UserHomeDir(); err == nil {
			return filepath.Join(home, rest)
		}
	}
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}

// keys reads a YAML map. A key's dashes may be written as underscores.
type keys map[string]func(*yaml.Node) error

func (k keys) read(node *yaml.Node) error {
	if node.Tag == "!!null" {
		return nil
	}
	if node.Kind != yaml.MappingNode {
		return at(node, errors.New("expected lines of the form KEY: VALUE"))
	}
	seen := map[string]bool{}
	for i := 0; i < len(node.Content); i += 2 {
		key, value := node.Content[i], dealias(node.Content[i+1])
		name := strings.ReplaceAll(key.Value, "_", "-")
		switch {
		case k[name] == nil:
			return at(key, fmt.Errorf("there is no key %.40q: %s", key.Value, k.suggest(strings.ToLower(name))))
		case seen[name]:
			return at(key, fmt.Errorf("%s is set twice: keep one", key.Value))
		}
		seen[name] = true
		if err := k[name](value); err != nil {
			return err
		}
	}
	return nil
}

func (k keys) suggest(name string) string {
	best, distance := "", 3
	for known := range k {
		if d := levenshtein.ComputeDistance(name[:min(len(name), 40)], known); d < distance || d == distance && known < best {
			best, distance = known, d
		}
	}
	if best == "" {
		return "docs/configuration.md lists them"
	}
	return "did you mean " + strings.ReplaceAll(best, "-", "_") + "?"
}

// scalars reads one value. For a flag that repeats, it also reads a list, or a
// map as NAME=VALUE entries.
func scalars(value pflag.Value) func(*yaml.Node) error {
	return func(node *yaml.Node) error {
		items, step := []*yaml.Node{node}, 1
		switch repeated := value.(setter).repeated; {
		case node.Tag == "!!null":
			return nil
		case repeated && node.Kind == yaml.SequenceNode:
			items = node.Content
		case repeated && node.Kind == yaml.MappingNode:
			items, step = node.Content, 2
		}
		for i := 0; i < len(items); i += step {
			var parts []string
			for _, item := range items[i : i+step] {
				item = dealias(item)
				if item.Kind != yaml.ScalarNode {
					return at(item, errors.New("expected one plain value here"))
				}
				parts = append(parts, item.Value)
			}
			if err := value.Set(strings.Join(parts, "=")); err != nil {
				return at(items[i], err)
			}
		}
		return nil
	}
}

func dealias(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func at(node *yaml.Node, err error) error { return fmt.Errorf("line %d: %w", node.Line, err) }

func (o *Options) limitKeys() keys {
	l := &o.Limits
	return keys{
		"connections":  scalars(one(&l.Connections, parseCount)),
		"requests":     scalars(one(&l.Requests, parseCount)),
		"names":        scalars(one(&l.Names, parseCount)),
		"handshakes":   scalars(one(&l.Handshakes, parseCount)),
		"header-size":  scalars(one(&l.HeaderBytes, ParseSize)),
		"body-size":    scalars(one(&l.BodyBytes, ParseSize)),
		"capture-size": scalars(one(&l.CaptureBytes, ParseSize)),
		"log-size":     scalars(one(&l.LogBytes, ParseSize)),
		"memory":       scalars(one(&l.MemoryBytes, parseMemory)),
		"total-memory": scalars(one(&o.Serve.TotalMemory, parseMemory)),
	}
}

func parseRange(text string) (netip.Prefix, error) {
	addresses, err := netip.ParsePrefix(strings.TrimSpace(text))
	if err != nil {
		return addresses, errors.New("write a range of addresses, such as 11.0.0.0/16")
	}
	return addresses, nil
}

func (n *Network) addInternal(entry string) error {
	if prefix, err := netip.ParsePrefix(strings.TrimSpace(entry)); err == nil {
		n.InternalRanges = append(n.InternalRanges, prefix.Masked())
		return nil
	}
	pattern, err := hostname.ParsePattern(entry)
	if err != nil {
		return fmt.Errorf("write a host, *.HOST or an address range: %w", err)
	}
	if addr, err := netip.ParseAddr(pattern.Host); err == nil {
		n.InternalRanges = append(n.InternalRanges, netip.PrefixFrom(addr, addr.BitLen()))
	} else {
		n.InternalHosts = append(n.InternalHosts, pattern)
	}
	return nil
}

func (o *Options) readRegistries(node *yaml.Node) error {
	items := []*yaml.Node{node}
	if node.Kind == yaml.SequenceNode || node.Tag == "!!null" {
		items = node.Content
	}
	for _, item := range items {
		var spec registry.Spec
		if err := spec.UnmarshalYAML(dealias(item)); err != nil {
			return err
		}
		o.Policy.Registries = append(o.Policy.Registries, spec)
	}
	return nil
}

// quotedValue is how the YAML library repeats a value, which may be a pasted secret.
var quotedValue = regexp.MustCompile(" `.*`| in type \\S+")

// A credentialFile is the whole file, decoded again because only a decoder refuses unknown fields.
type credentialFile struct {
	Credentials map[string]credential.Spec `yaml:"credentials"`
	Profiles    map[string]credentialFile  `yaml:"profiles"`
	Rest        map[string]yaml.Node       `yaml:",inline"`
}

func decodeCredentials(content []byte) (file credentialFile, err error) {
	decoder := yaml.NewDecoder(bytes.NewReader(content))
	decoder.KnownFields(true)
	err = decoder.Decode(&file)
	if mismatch, ok := errors.AsType[*yaml.TypeError](err); ok {
		err = errors.New(quotedValue.ReplaceAllString(mismatch.Errors[0], "") + ": docs/credentials.md shows a credential's keys")
	}
	return file, err
}
