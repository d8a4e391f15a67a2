package policy

import (
	"maps"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/open-policy-agent/opa/v1/ast"

	"postern/policy/internal/reads"
	"postern/policy/internal/withheld"
)

// A field is a named part of the input, as Rego sees it.
type field struct {
	name string
	key  *ast.Term
	// term returns nil if the field is absent.
	term func(*Input) (*ast.Term, error)
	// write, if it is set, appends what withheld.Append would of the term, without making that.
	write func(out []byte, in *Input, view reads.View) []byte
	// fact, if it is set, returns the field's value in a condensed input, or nil if it is absent.
	fact func(*Input) *fact
	// number or text is set if the field is always there, and of that type.
	number func(*Input) int64
	text   func(*Input) string
	// members are those of an object that always has the same ones.
	members []field
}

var (
	hostField = textField("host", func(in *Input) string { return in.Host })
	portField = numberField("port", func(in *Input) int64 { return int64(in.Port) })

	gitField = factField("git", func(in *Input) (*ast.Term, error) {
		switch {
		case in.Git == nil:
			return nil, nil
		case in.body != nil && in.body.git != nil:
			return in.body.git.term, nil
		}
		return gitTerm(in.Git), nil
	})

	commonFields = []field{
		objectField("sandbox",
			textField("id", func(in *Input) string { return in.Sandbox.ID }),
			dictionaryField("labels", func(in *Input) map[string]string { return in.Sandbox.Labels }),
			listField("marks", func(in *Input) []string { return in.Sandbox.Marks }),
			dictionaryField("metadata", func(in *Input) map[string]string { return in.Sandbox.Metadata }),
			textField("phase", func(in *Input) string { return in.Sandbox.Phase })),
		objectField("usage", append(counterFields(func(in *Input) *Counters { return &in.Usage.Counters }),
			lastMinuteField(func(in *Input) *Counters { return &in.Usage.LastMinute }),
			objectField("host", append(counterFields(func(in *Input) *Counters { return &in.Usage.Host }),
				lastMinuteField(func(in *Input) *Counters { return &in.Usage.HostLastMinute }))...))...),
		textField("time", func(in *Input) string { return in.Time.UTC().Format(time.RFC3339Nano) }),
	}
)

var fieldsOf = map[Kind][]field{
	DNS: append([]field{hostField, textField("type", func(in *Input) string { return in.Type })}, commonFields...),
	TCP: append([]field{hostField, portField}, commonFields...),
	HTTP: append([]field{
		hostField, portField,
		textField("origin", func(in *Input) string { return in.Origin }),
		textField("scheme", func(in *Input) string { return in.Scheme }),
		textField("method", func(in *Input) string { return in.Method }),
		textField("path", func(in *Input) string { return in.Path }),
		textField("raw_path", func(in *Input) string { return in.RawPath }),
		listField("segments", func(in *Input) []string { return in.Segments }),
		multimapField("query", func(in *Input) map[string][]string { return in.Query }),
		multimapField("headers", func(in *Input) map[string][]string { return in.Headers }),
		numberField("content_length", func(in *Input) int64 { return in.ContentLength }),
		numberField("header_length", func(in *Input) int64 { return in.HeaderLength }),
		textField("upgrade", func(in *Input) string { return in.Upgrade }),
		listField("credentials", func(in *Input) []string { return in.Credentials }),
		gitField, factField("registry", registryTerm), factField("findings", findingsTerm), factField("github", gitHubTerm),
		bodyField(factJSON), bodyField(factGraphQL), bodyField(factMCP), bodyField(factModel), bodyField(factForm),
	}, commonFields...),
}

func counterFields(of func(*Input) *Counters) []field {
	return []field{
		numberField("bytes_in", func(in *Input) int64 { return of(in).BytesIn }),
		numberField("bytes_out", func(in *Input) int64 { return of(in).BytesOut }),
		numberField("bytes_sent", func(in *Input) int64 { return of(in).BytesSent }),
		numberField("denied", func(in *Input) int64 { return of(in).Denied }),
		numberField("requests", func(in *Input) int64 { return of(in).Requests }),
		numberField("tokens", func(in *Input) int64 { return of(in).Tokens }),
	}
}

const lastMinute = "last_minute"

func lastMinuteField(of func(*Input) *Counters) field {
	return objectField(lastMinute, counterFields(of)...)
}

func factField(name string, term func(*Input) (*ast.Term, error)) field {
	return field{name: name, key: ast.StringTerm(name), term: term}
}

// bodyField needs an input that is condensed.
func bodyField(index factIndex) field {
	get := func(in *Input) *fact {
		if in.body == nil {
			return nil
		}
		return in.body.facts[index]
	}
	f := factField(factNames[index], func(in *Input) (*ast.Term, error) {
		found := get(in)
		if found == nil {
			return nil, nil
		}
		return found.term, found.err
	})
	f.fact = get
	return f
}

func plainField[V any](name string, get func(*Input) V, term func(V) *ast.Term, write func([]byte, V, reads.View) []byte) field {
	f := factField(name, func(in *Input) (*ast.Term, error) { return term(get(in)), nil })
	f.write = func(out []byte, in *Input, view reads.View) []byte { return write(out, get(in), view) }
	return f
}

func textField(name string, get func(*Input) string) field {
	f := plainField(name, get, text, appendText)
	f.text = get
	return f
}

func numberField(name string, get func(*Input) int64) field {
	f := plainField(name, get, integer, withheld.AppendInteger)
	f.number = get
	return f
}

func listField(name string, get func(*Input) []string) field {
	return plainField(name, get, texts, appendTexts)
}

// maxMarkedValues is how many values of a multimap may each have a marker.
const maxMarkedValues = 64

func multimapField(name string, get func(*Input) map[string][]string) field {
	f := mapField(name, get, multimap, appendTexts)
	withMarkers := f.write
	f.write = func(out []byte, in *Input, view reads.View) []byte {
		values := 0
		for _, list := range get(in) {
			values += len(list)
		}
		if values > maxMarkedValues && len(view) > 0 {
			return withheld.AppendPruned(out, withMarkers(nil, in, wholeView), view)
		}
		return withMarkers(out, in, view)
	}
	return f
}

func dictionaryField(name string, get func(*Input) map[string]string) field {
	return mapField(name, get, dictionary, appendText)
}

func mapField[V any](name string, get func(*Input) map[string]V, term func(map[string]V) *ast.Term, write func([]byte, V, reads.View) []byte) field {
	return plainField(name, get, term, func(out []byte, values map[string]V, view reads.View) []byte {
		names := slices.AppendSeq(make([]string, 0, 16), maps.Keys(values))
		if len(view) == 0 || slices.ContainsFunc(names, func(name string) bool { return !utf8.ValidString(name) }) {
			return withheld.Append(out, term(values).Value, view)
		}
		slices.Sort(names)
		out = append(out, '{')
		for _, name := range names {
			out = write(withheld.AppendName(out, name), values[name], view.Child(name))
		}
		return append(out, '}')
	})
}

func objectField(name string, members ...field) field {
	f := factField(name, func(in *Input) (*ast.Term, error) { return inputTerm(in, members) })
	f.members = members
	f.write = func(out []byte, in *Input, view reads.View) []byte {
		if len(view) == 0 {
			return withheld.Append(out, nil, nil)
		}
		return appendFields(out, members, in, view)
	}
	return f
}

// readBy returns fields without whatever view cannot notice.
func readBy(view reads.View, fields []field) (read []field) {
	for _, f := range fields {
		if !view.Reaches(f.name) {
			continue
		} else if f.members != nil {
			f = objectField(f.name, readBy(view.Child(f.name), f.members)...)
		}
		read = append(read, f)
	}
	return read
}

// appendFields appends a JSON object, with no more of each value than view reads.
// It leaves out the facts of the body.
func appendFields(out []byte, fields []field, in *Input, view reads.View) []byte {
	out = append(out, '{')
	for i := range fields {
		f := &fields[i]
		if f.fact != nil {
			continue
		}
		if f.write != nil {
			out = f.write(f.appendName(out), in, view.Child(f.name))
		} else if term, _ := f.term(in); term != nil {
			out = withheld.Append(f.appendName(out), term.Value, view.Child(f.name))
		}
	}
	return append(out, '}')
}

// appendValue appends nothing if the field is absent.
func (f *field) appendValue(out []byte, in *Input, view reads.View) []byte {
	if f.write != nil {
		return f.write(out, in, view)
	}
	if term, _ := f.term(in); term != nil {
		return withheld.Append(out, term.Value, view)
	}
	return out
}

func (f *field) appendName(out []byte) []byte {
	return append(append(append(withheld.Separate(out), '"'), f.name...), '"', ':')
}

func appendText(out []byte, s string, view reads.View) []byte {
	return withheld.AppendString(out, validText(s), view)
}

func appendTexts(out []byte, values []string, view reads.View) []byte {
	if len(view) == 0 {
		return withheld.Append(out, nil, nil)
	}
	out, view = append(out, '['), view.Child(reads.Any)
	for _, value := range values {
		out = appendText(withheld.Separate(out), value, view)
	}
	return append(out, ']')
}
