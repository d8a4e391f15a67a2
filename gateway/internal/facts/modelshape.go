package facts

import (
	"bytes"
	"maps"
	"strings"
)

// A rule reads the value of one field of a model call. The value is never null.
type rule func(w *modelWalk, field []byte, v value)

// fields holds rules by the exact name of their field.
type fields map[string]rule

// A shape describes the objects at one place in an API. What no rule leads into,
// such as a tool's input or a JSON schema, is the user's data and is not read.
type shape struct {
	// fields apply whatever an object's type is, since some servers ignore it.
	fields fields
	// kinds lists the known values of "type", with "" for none. It is nil if
	// the objects have no type.
	kinds map[string]kind
	// otherKind is for a type that is not listed. By default that is an unknown item.
	otherKind func(w *modelWalk, name string, object value)
	// isClosed makes every field that is not listed an unknown one. Otherwise
	// only those are that could hold a URL or declare tools.
	isClosed bool
	// orText lets a string stand in for an object.
	orText bool
}

// A kind is one type of object.
type kind struct {
	// fields take the place of the shape's.
	fields fields
	// effect notes what an object of this kind does by being there.
	effect func(w *modelWalk, name string, object value)
}

// with returns f, and r for each of the names, which spaces separate.
func (f fields) with(r rule, names string) fields {
	all := maps.Clone(f)
	for name := range strings.FieldsSeq(names) {
		all[name] = r
	}
	return all
}

// kindsOf returns special, and the kind usual for each of the names.
func kindsOf(special map[string]kind, usual kind, names string) map[string]kind {
	all := map[string]kind{}
	for name := range strings.FieldsSeq(names) {
		all[name] = usual
	}
	maps.Copy(all, special)
	return all
}

// one reads an object.
func one(s *shape) rule { return s.readOne }

// list reads an array of objects.
func list(s *shape) rule { return s.readList }

// oneOrList is only for a shape that cannot take a map of its objects for one of them.
func oneOrList(s *shape) rule { return s.readEach }

func (s *shape) readOne(w *modelWalk, field []byte, v value) {
	switch {
	case v.kind() == '{':
		s.read(w, v)
	case v.kind() != '"' || !s.orText:
		w.addBadValue(string(field))
	}
}

func (s *shape) readList(w *modelWalk, field []byte, v value) {
	if v.kind() == '{' {
		w.addBadValue(string(field))
		return
	}
	s.readEach(w, field, v)
}

func (s *shape) readEach(w *modelWalk, field []byte, v value) {
	for element := range v.elements() {
		if !w.step() {
			return
		}
		s.readOne(w, field, element)
	}
}

func (s *shape) read(w *modelWalk, object value) {
	own := s.readKind(w, object)
	for key, member := range object.members() {
		name := key.word()
		if !w.step() {
			return
		}
		if !member.isSet() || s.kinds != nil && string(name) == "type" {
			continue
		}
		read := own[string(name)]
		if read == nil {
			read = s.fields[string(name)]
		}
		if read != nil {
			read(w, name, member)
		} else if s.isClosed || s.mayMatter(own, name) {
			w.add(unknownParts, "field:"+key.label())
		}
	}
}

// readKind returns the fields that are special to the object's type.
func (s *shape) readKind(w *modelWalk, object value) fields {
	if s.kinds == nil {
		return nil
	}
	given := object.get("type")
	k, isKnown := s.kinds[string(given.word())]
	switch {
	case given.isSet() && len(given.word()) == 0:
		w.addBadValue("type")
	case isKnown && k.effect != nil:
		k.effect(w, given.label(), object)
	case isKnown:
	case !given.isSet():
		w.addBadValue("type")
	case s.otherKind != nil:
		s.otherKind(w, given.label(), object)
	default:
		w.add(unknownParts, "item:"+given.label())
	}
	return k.fields
}

// mayMatter reports whether a field that is not listed could reach out, or is a
// listed one in a spelling that only some servers take for it.
func (s *shape) mayMatter(own fields, name []byte) bool {
	if !isFolded(name) || bytes.IndexByte(name, 0) >= 0 {
		folded := fold(string(name))
		if folded == "type" && s.kinds != nil || own[folded] != nil || s.fields[folded] != nil {
			return true
		}
		name = []byte(folded)
	}
	singular := bytes.TrimSuffix(name, []byte("s"))
	return bytes.HasSuffix(singular, []byte("url")) || bytes.HasSuffix(singular, []byte("uri")) ||
		bytes.HasSuffix(name, []byte("tools")) || len(name) >= maxWord
}
