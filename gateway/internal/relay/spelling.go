package relay

import (
	"maps"
	"net/http"
)

// spellings are those of the headers that some servers match by case, and that net/http spells otherwise.
// The guest's own spelling is never sent: it could carry data that neither policy nor the log sees.
var spellings = []struct{ canonical, standard string }{
	{"Soapaction", "SOAPAction"},
	{"Content-Md5", "Content-MD5"},
	{"Sec-Websocket-Key", "Sec-WebSocket-Key"},
	{"Sec-Websocket-Version", "Sec-WebSocket-Version"},
	{"Sec-Websocket-Protocol", "Sec-WebSocket-Protocol"},
	{extensionsHeader, "Sec-WebSocket-Extensions"},
}

// withStandardSpellings leaves header as it is, for those who still look names up in it.
func withStandardSpellings(header http.Header) http.Header {
	for _, name := range spellings {
		if values, ok := header[name.canonical]; ok {
			header = maps.Clone(header)
			delete(header, name.canonical)
			header[name.standard] = values
		}
	}
	return header
}
