package facts

import "regexp"

// The rules and effects that the APIs share.

// inert is for a field that can neither reach out nor use stored state.
func inert(*modelWalk, []byte, value) {}

// both applies two rules.
func both(first, second rule) rule {
	return func(w *modelWalk, field []byte, v value) {
		first(w, field, v)
		second(w, field, v)
	}
}

// usesState is for a field that names or makes stored state, unless it is false.
func usesState(w *modelWalk, field []byte, v value) {
	if v.kind() != 'f' {
		w.add(storedState, string(field))
	}
}

// turnsOnTool is for a field that makes the provider run something, unless it is false or an empty list.
func turnsOnTool(w *modelWalk, field []byte, v value) {
	if v.kind() != 'f' && (v.kind() != '[' || !v.isEmpty()) {
		w.add(providerTools, string(field))
	}
}

func modelName(w *modelWalk, field []byte, v value) {
	if v.kind() != '"' {
		w.addBadValue(string(field))
	}
	w.name = v.label()
}

// fetchedURL is for a URL that the provider fetches, unless it holds its own data.
func fetchedURL(w *modelWalk, field []byte, v value) {
	if v.prefix(len("data:")) == "data:" {
		return
	}
	if address, ok := publicPart(v.prefix(maxURL)); ok {
		w.add(fetchedURLs, address)
	} else {
		w.addBadValue(string(field))
	}
}

const shortestBase64Line = 60

var base64Line = regexp.MustCompile(`^[\w+/=-]*\s*$`)

// inlineData is for base64, in whose place some servers take a URL.
func inlineData(w *modelWalk, field []byte, v value) {
	if v.kind() != '"' || !base64Line.MatchString(v.prefix(shortestBase64Line)) {
		fetchedURL(w, field, v)
	}
}

// runsInGuest notes a tool under its name, or else under its type.
func runsInGuest(w *modelWalk, kind string, tool value) {
	if name := tool.get("name"); name.kind() == '"' {
		kind = name.label()
	}
	w.add(guestTools, kind)
}

func runsAtProvider(w *modelWalk, kind string, _ value) { w.add(providerTools, kind) }

// isState notes an object that names or makes stored state.
func isState(label string) func(*modelWalk, string, value) {
	return func(w *modelWalk, _ string, _ value) { w.add(storedState, label) }
}

// isProviderTool notes an object that is part of a tool that the provider runs.
func isProviderTool(label string) func(*modelWalk, string, value) {
	return func(w *modelWalk, _ string, _ value) { w.add(providerTools, label) }
}

// stateCalled is usesState for a field whose own name says too little.
func stateCalled(label string) rule {
	return func(w *modelWalk, _ []byte, v value) { usesState(w, []byte(label), v) }
}

// needsField notes an object that lacks the field which says what it does.
func needsField(field string) func(*modelWalk, string, value) {
	return func(w *modelWalk, _ string, object value) {
		if !object.get(field).isSet() {
			w.addBadValue(field)
		}
	}
}

// toolCalled is turnsOnTool for a field whose own name says too little.
func toolCalled(label string) rule {
	return func(w *modelWalk, _ []byte, v value) { turnsOnTool(w, []byte(label), v) }
}
