package facts

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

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

// FromQuery sets in.GraphQL if the URL's parameters hold a GraphQL request. It
// leaves other URLs alone, so it may be called for every request; only then
// does it see a persisted query, which has no "query" parameter.
func FromQuery(in *policy.Input, rawValues map[string][]string) error {
	message, repeated := object{}, false
	for key, values := range rawValues {
		name := parameterName(key)
		if !slices.Contains(envelopeKeys, name) || len(values) == 0 {
			continue
		}
		repeated = repeated || len(values) > 1 || message[name] != nil || name != fold(key)
		message[name], _ = json.Marshal(values[0]) // A string always encodes.
	}
	if len(message) == 0 {
		return nil
	}
	isGraphQL := hasGraphQLParameter(rawValues)
	if isGraphQL && repeated {
		return errors.New("the URL repeats or nests a GraphQL parameter: send each once")
	}
	if isGraphQL && in.ContentLength != 0 {
		return errURLAndBody
	}
	reader := newGraphQLReader(in)
	reader.inURL = false
	fact, err := reader.fromMessage(message)
	if fact != nil {
		in.GraphQL = fact
	}
	return err
}

// A graphQLReader reads the documents of one request, which share its limits.
type graphQLReader struct {
	// atEndpoint is set if the path says that only GraphQL is served here.
	atEndpoint bool
	// inURL is set if the URL has parameters that a server might prefer to the body's.
	inURL bool
	// What the request's documents have cost so far.
	selections, argumentBytes int
}

func newGraphQLReader(in *policy.Input) *graphQLReader {
	last, _, _ := strings.Cut(looseTail(in.Segments, 1), ".")
	reader := &graphQLReader{atEndpoint: last == "graphql" || last == "gql"}
	for key := range in.Query {
		reader.inURL = reader.inURL || slices.Contains(envelopeKeys, parameterName(key))
	}
	return reader
}

func (g *graphQLReader) fromDocument(document string) (*policy.GraphQL, error) {
	if g.inURL {
		return nil, errURLAndBody
	}
	return g.describe(document, nil)
}

// fromMessage returns nil if message is an ordinary JSON object, or none.
func (g *graphQLReader) fromMessage(message object) (*policy.GraphQL, error) {
	extensions, err := embeddedObject(message["extensions"])
	persisted := parseObject(extensions)["persistedquery"]
	namesStored := slices.ContainsFunc(storedDocumentKeys, func(key string) bool { return message[key].isSet() })
	document, isString := message["query"].asString()
	if !isString || !g.atEndpoint && !looksLikeGraphQL(document) {
		hasVariables := message["variables"] != nil
		switch {
		case persisted != nil, namesStored && (hasVariables || g.atEndpoint), hasVariables && message["operationname"] != nil:
			return nil, errStored
		case g.atEndpoint, hidesDocument(message["query"]), hidesDocument(message["_json"]):
			return nil, errNotString
		}
		return nil, nil
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("the GraphQL extensions cannot be read: %w", err)
	case g.inURL:
		return nil, errURLAndBody
	case message["_json"] != nil:
		return nil, errNotString
	case namesStored, message["id"].isSet(), persisted.isSet() && !isHashOf(persisted, document):
		return nil, errStored
	}
	variables, err := embeddedObject(message["variables"])
	if err != nil {
		return nil, fmt.Errorf("the GraphQL variables cannot be read: %w", err)
	}
	return g.describe(document, variables)
}

// hidesDocument finds a document in a list, which some servers turn into a
// string or a batch, and one that is sent as a syntax tree.
func hidesDocument(v value) bool {
	if v == nil {
		return false
	}
	for member := range batchMembers(v) {
		fields := parseObject(member)
		text, _ := member.asString()
		query, _ := fields["query"].asString()
		if kind, _ := fields["kind"].asString(); kind == "Document" || looksLikeGraphQL(text) || looksLikeGraphQL(query) {
			return true
		}
	}
	return false
}

// isHashOf reports whether a persisted query names the document sent with it.
func isHashOf(persisted value, document string) bool {
	hash, _ := parseObject(persisted)["sha256hash"].asString()
	sum := sha256.Sum256([]byte(document))
	return hash == hex.EncodeToString(sum[:])
}

// embeddedObject returns v, or the object that the string v holds, or nil.
func embeddedObject(v value) (value, error) {
	if text, isString := v.asString(); isString {
		if text == "" {
			return nil, nil
		}
		v = value(text)
		if err := checkJSON(v); err != nil {
			return nil, err
		}
	}
	if v.isSet() && v.kind() != '{' {
		return nil, errors.New("they are not a JSON object")
	}
	return v, nil
}
