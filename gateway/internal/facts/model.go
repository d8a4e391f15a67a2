package facts

import (
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"postern/policy"
)

const (
	// maxModelEntries bounds the lists of input.model together.
	maxModelEntries = 4096
	// maxModelText is where a name or a URL is cut.
	maxModelText = 256
	// maxURL bounds the part of a URL that is looked at.
	maxURL = 2048
)

// readModel never returns nil: what is no proper call has an entry in Unknown.
func (r *bodyReader) readModel(call route, in *policy.Input) *policy.Model {
	found := r.calls[call.endpoint]
	if found == nil {
		walk := modelWalk{parser: r.parser, found: map[finding]struct{}{}}
		one(call.endpoint.body)(&walk, []byte("body"), r.root)
		found = walk.model(call.endpoint.api)
		if r.calls == nil {
			r.calls = map[*endpoint]*policy.Model{}
		}
		r.calls[call.endpoint] = found
	}
	model := *found
	var unknown []string
	if call.name != "" {
		model.Name = shorten(call.name)
	}
	if len(model.Name) > maxModelText || model.Name == "" && call.endpoint.needsName(r.root) {
		unknown = append(unknown, "value:model")
	}
	if model.API == geminiAPI && !isPlainGoogleCall(in.Query, r.header) {
		unknown = append(unknown, "value:encoding")
	}
	if call.endpoint == &openAIResponses && in.Upgrade == "" && r.root.get("type").isSet() {
		// Only a WebSocket has events. A server could ignore the type, and take the rest for a call.
		unknown = append(unknown, "field:type")
	}
	model.Unknown = r.union(model.Unknown, unknown...)
	if model.API == openAIAPI && searchesByItself(model.Name) {
		model.Tools.Provider = r.union(model.Tools.Provider, "search_model")
	}
	return &model
}

// union leaves list as it is, since other readings share it.
func (p *parser) union(list []string, more ...string) []string {
	if len(more) == 0 || !p.reserve(int(sizeOf[string](len(list)+len(more)))) {
		return list
	}
	all := slices.Concat(list, more)
	slices.Sort(all)
	return slices.Compact(all)
}

// A modelList names one of the lists of input.model.
type modelList int

const (
	fallbacks modelList = iota
	guestTools
	providerTools
	fetchedURLs
	storedState
	unknownParts

	modelLists
)

type finding struct {
	list modelList
	text string
}

// A modelWalk collects what the rules find in one body.
type modelWalk struct {
	*parser
	name  string
	found map[finding]struct{}
}

func (w *modelWalk) add(list modelList, text string) {
	const entryCost = 192
	entry := finding{list, shorten(text)}
	if _, seen := w.found[entry]; seen {
		return
	}
	if len(w.found) == maxModelEntries {
		w.fail(fmt.Errorf("%w: a model call has at most %d different tools, URLs and unknown items", ErrTooLarge, maxModelEntries))
	}
	if w.reserve(entryCost + 2*len(text)) {
		w.found[entry] = struct{}{}
	}
}

// shorten marks a text that it cuts, so that it equals no shorter one.
func shorten(text string) string {
	if len(text) <= maxModelText {
		return text
	}
	return strings.ToValidUTF8(text[:maxModelText], "") + "…"
}

// label returns a string for the lists of input.model.
func (v value) label() string { return shorten(v.prefix(maxModelText + 1)) }

func (w *modelWalk) addBadValue(field string) { w.add(unknownParts, "value:"+field) }

func (w *modelWalk) model(api string) *policy.Model {
	var lists [modelLists][]string
	for list := range lists {
		lists[list] = []string{}
	}
	for entry := range w.found {
		lists[entry.list] = append(lists[entry.list], entry.text)
	}
	for _, list := range lists {
		slices.Sort(list)
	}
	return &policy.Model{
		API:       api,
		Name:      w.name,
		Fallbacks: lists[fallbacks],
		Tools:     policy.ModelTools{Guest: lists[guestTools], Provider: lists[providerTools]},
		URLs:      lists[fetchedURLs],
		State:     lists[storedState],
		Unknown:   lists[unknownParts],
	}
}

// plainURL matches only what all parsers take for the same scheme, host and path.
var plainURL = regexp.MustCompile(`^([a-zA-Z][a-zA-Z0-9+.-]*://)(?:[\w.~%!$&'()*+,;=:-]*@)?([\w.-]+|\[[0-9a-fA-F:.]+\])(:\d+)?(/[^\x00-\x1f\\?#]*)?(?:[?#]|$)`)

// publicPart drops the parts of a URL that often hold a secret. It fails for a
// URL that a rule on its start could misjudge.
func publicPart(text string) (string, bool) {
	match := plainURL.FindStringSubmatch(text)
	if match == nil {
		return "", false
	}
	path := match[4]
	decoded, err := url.PathUnescape(path)
	isCut := len(text) >= maxURL && len(match[0]) == len(text)
	if err != nil || isCut || strings.Contains(decoded, "/..") || strings.Contains(decoded, `\`) {
		return "", false
	}
	// Parameters of a path can hold a session's key, as a query can.
	path, _, _ = strings.Cut(path, ";")
	return strings.ToLower(match[1]+match[2]) + match[3] + "/" + strings.TrimPrefix(path, "/"), true
}
