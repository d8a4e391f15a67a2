package fleet

import (
	"maps"
	"net/http"
	"regexp"
	"strings"
)

const (
	// HeaderPrefix starts each header between a router and a server. Guests neither see nor set such a header.
	HeaderPrefix = "Postern-"
	// OwnerHeader comes with the status 421, and names the server that holds the sandbox. The server that answered has done nothing.
	OwnerHeader = HeaderPrefix + "Owner"
	// ElsewhereHeader marks a refusal after which nothing has been done, and another server may do better.
	ElsewhereHeader = HeaderPrefix + "Try-Elsewhere"
	// LocalHeader asks for a list without the sandboxes in the store, which every server would repeat.
	LocalHeader = HeaderPrefix + "Local"
)

// DropHeaders removes those that start with HeaderPrefix.
func DropHeaders(header http.Header) {
	maps.DeleteFunc(header, func(name string, _ []string) bool { return strings.HasPrefix(name, HeaderPrefix) })
}

var idPattern = regexp.MustCompile(`^[a-z0-9][a-z0-9-]{0,39}-[a-z0-9]{1,32}$`)

// IsID reports whether a server could have made id. Such an id is safe in a path.
func IsID(id string) bool { return idPattern.MatchString(id) }

// HomeOf returns the name of the server that made an id, or "". The sandbox may have moved since.
func HomeOf(id string) string {
	if !IsID(id) {
		return ""
	}
	return id[:strings.LastIndexByte(id, '-')]
}
