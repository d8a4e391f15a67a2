package facts

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"postern/gateway/internal/memory"
	"postern/policy"
)

// What any server might skip between two tokens, and more.
const ignored = `(?:[^\x21-\x7e]|,|#[^\n\r]*)*`

var (
	// Text that our parser rejects may still run on a more lenient server, so
	// these two tell a broken document from a search term.
	namedDefinition = regexp.MustCompile(`\b(?i:query|mutation|subscription|fragment` + ignored + `\w+` + ignored + `on)\b` + ignored + `\w*` + ignored + `[({@]`)
	anonymousQuery  = regexp.MustCompile(`^` + ignored + `\{` + ignored + `(?:\.\.\.|[A-Za-z_]\w*\b` + ignored + `[\w({}:@.])`)

	// Keys by which clients name a document that the server has stored.
	storedDocumentKeys = []string{"documentid", "doc_id", "queryid", "query_id", "operationid"}
	// "_json" is where Rails keeps a batch.
	envelopeKeys = append([]string{"query", "variables", "operationname", "extensions", "id", "_json"}, storedDocumentKeys...)

	errStored     = errors.New("policy reads GraphQL here, and cannot see into a persisted query: send the query's text, with no id")
	errURLAndBody = errors.New("the request has GraphQL parameters in its URL and a body as well: send one or the other")
	errNotString  = errors.New("policy reads GraphQL here, and the request has no single query as a string")
)

func looksLikeGraphQL(text string) bool {
	return strings.Contains(text, "{") && (anonymousQuery.MatchString(text) || namedDefinition.MatchString(text))
}

// parameterName drops the "[]" or "[key]" by which Rails and PHP nest parameters.
func parameterName(key string) string {
	name, _, _ := strings.Cut(strings.TrimLeft(fold(key), "[] "), "[")
	return strings.TrimRight(name, "]")
}

func hasGraphQLParameter(query map[string][]string) bool {
	for key, values := range query {
		if name := parameterName(key); (name == "query" || name == "_json") && slices.ContainsFunc(values, looksLikeGraphQL) {
			return true
		}
	}
	return false
}

// FromURL sets in.GraphQL if the URL's parameters hold a GraphQL request. It
// leaves other URLs alone, so it may be called for every request; only then
// does it see a persisted query, which has no "query" parameter. What the fact
// holds stays on the lease as memory.Header. nested is as [Body.ListsNested].
func FromURL(ctx context.Context, lease *memory.Lease, in *policy.Input, rawValues map[string][]string, nested bool) error {
	parameters := map[string]string{}
	repeated := false
	for key, values := range rawValues {
		name := parameterName(key)
		if !slices.Contains(envelopeKeys, name) || len(values) == 0 {
			continue
		}
		_, seen := parameters[name]
		repeated = repeated || len(values) > 1 || seen || name != fold(key)
		parameters[name] = values[0]
	}
	if len(parameters) == 0 {
		return nil
	}
	if err := context.Cause(ctx); err != nil {
		return err
	}
	isGraphQL := hasGraphQLParameter(rawValues)
	if isGraphQL && repeated {
		return errors.New("the URL repeats or nests a GraphQL parameter: send each once")
	}
	if isGraphQL && in.ContentLength != 0 {
		return errURLAndBody
	}
	p := &parser{ctx: ctx, work: &account{lease: lease, use: memory.Header}}
	encoded, _ := json.Marshal(parameters) // Strings always encode.
	message, err := p.parse(encoded)
	if err != nil {
		return err
	}
	reader := graphQLReader{parser: p, listsNested: nested, graphQLPlace: graphQLPlace{atEndpoint: placeOf(in).atEndpoint}}
	fact, err := reader.fromMessage(message)
	p.free(message)
	if err := cmp.Or(p.err, err); err != nil || fact == nil {
		p.work.close()
		return err
	}
	in.GraphQL = fact
	return nil
}

// A graphQLPlace is what a URL says about the GraphQL in its body.
type graphQLPlace struct {
	// atEndpoint is set if the path says that only GraphQL is served here.
	atEndpoint bool
	// inURL is set if the URL has parameters that a server might prefer to the body's.
	inURL bool
}

func placeOf(in *policy.Input) graphQLPlace {
	last, _, _ := strings.Cut(looseTail(in.Segments, 1), ".")
	place := graphQLPlace{atEndpoint: last == "graphql" || last == "gql"}
	for key := range in.Query {
		place.inURL = place.inURL || slices.Contains(envelopeKeys, parameterName(key))
	}
	return place
}

// A graphQLReader reads the documents of one request, which share its limits.
type graphQLReader struct {
	*parser
	graphQLPlace
	listsNested bool
	// What the request's documents have cost so far.
	documentBytes, selections, nestedSelections, argumentBytes int
}

func (g *graphQLReader) fromDocument(document string) (*policy.GraphQL, error) {
	if g.inURL {
		return nil, errURLAndBody
	}
	return g.describe(document, value{})
}

// fromMessage returns nil if message is an ordinary JSON object, or none.
func (g *graphQLReader) fromMessage(message value) (*policy.GraphQL, error) {
	extensions, extensionsErr := g.embeddedObject(message.get("extensions"))
	defer g.freeEmbedded(extensions, message)
	persisted := extensions.get("persistedquery")
	namesStored := slices.ContainsFunc(storedDocumentKeys, func(key string) bool { return message.get(key).isSet() })
	query := message.get("query")
	document, isDocument := g.documentIn(query, g.atEndpoint)
	if !isDocument {
		hasVariables := message.get("variables").exists()
		switch {
		case persisted.exists(), namesStored && (hasVariables || g.atEndpoint), hasVariables && message.get("operationname").exists():
			return nil, errStored
		case g.atEndpoint, query.kind() != '"' && g.hidesDocument(query), g.hidesDocument(message.get("_json")):
			return nil, errNotString
		}
		return nil, nil
	}
	switch {
	case extensionsErr != nil:
		return nil, fmt.Errorf("the GraphQL extensions cannot be read: %w", extensionsErr)
	case g.inURL:
		return nil, errURLAndBody
	case message.get("_json").exists():
		return nil, errNotString
	case namesStored, message.get("id").isSet(), persisted.isSet() && !isHashOf(persisted, document):
		return nil, errStored
	case misspellsVariables(message):
		return nil, errors.New(`servers disagree on whether to use these GraphQL variables: spell their key "variables"`)
	}
	variables, err := g.embeddedObject(message.get("variables"))
	defer g.freeEmbedded(variables, message)
	if err != nil {
		return nil, fmt.Errorf("the GraphQL variables cannot be read: %w", err)
	}
	return g.describe(document, variables)
}

// misspellsVariables finds "Variables", say. A server that ignores it runs the query with its defaults, which no rule has seen.
func misspellsVariables(message value) bool {
	for key := range message.members() {
		if foldsTo(key.written(), "variables") {
			return !key.is("variables")
		}
	}
	return false
}

// documentIn returns a string's text if it is expected to be GraphQL, or looks like it.
func (g *graphQLReader) documentIn(v value, isExpected bool) (string, bool) {
	// A brace may be written as an escape.
	if v.kind() != '"' || !isExpected && !bytes.Contains(v.written(), []byte("{")) && !bytes.Contains(v.written(), []byte(`\u007`)) {
		return "", false
	}
	g.documentBytes += len(v.written())
	if g.documentBytes > maxDocumentBytes {
		g.fail(fmt.Errorf("%w: its queries have more than %d bytes, so pass long values as variables", ErrTooLarge, maxDocumentBytes))
	}
	text, ok := g.text(v)
	return text, ok && (isExpected || looksLikeGraphQL(text))
}

// hidesDocument finds a document in a list, which some servers turn into a
// string or a batch, and one that is sent as a syntax tree.
func (g *graphQLReader) hidesDocument(v value) bool {
	for member := range v.elements() {
		_, isDocument := g.documentIn(member, false)
		_, hasDocument := g.documentIn(member.get("query"), false)
		if isDocument || hasDocument || member.get("kind").is("Document") || !g.step() {
			return true
		}
	}
	return false
}

// isHashOf reports whether a persisted query names the document sent with it.
func isHashOf(persisted value, document string) bool {
	sum := sha256.Sum256([]byte(document))
	return persisted.get("sha256hash").is(hex.EncodeToString(sum[:]))
}

// embeddedObject returns v, or the object that the string v holds, or no value.
func (g *graphQLReader) embeddedObject(v value) (value, error) {
	if v.kind() == '"' {
		// The text is copied once more, to bytes.
		text, _ := g.text(v)
		if text == "" || !g.reserve(len(text)) {
			return value{}, nil
		}
		var err error
		v, err = g.parse([]byte(text))
		if err != nil {
			return value{}, err
		}
	}
	if v.isSet() && v.kind() != '{' {
		return v, errors.New("they are not a JSON object")
	}
	return v, nil
}

// freeEmbedded frees what embeddedObject returned, if that is no part of message.
func (g *graphQLReader) freeEmbedded(embedded, message value) {
	if embedded.document != message.document {
		g.free(embedded)
	}
}
