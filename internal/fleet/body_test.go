package fleet

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"postern/test/fixture"
	"postern/test/want"
)

func TestABodyStaysAtItsEndOnceTheAnswerHasBegun(t *testing.T) {
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		kept := KeepEOF(r.Body)
		fixture.Must(io.ReadFull(kept, make([]byte, r.ContentLength)))
		want.NoError(t, http.NewResponseController(w).Flush())
		_, err := r.Body.Read(make([]byte, 1))
		want.Error(t, err, "closed Body")
		_, err = kept.Read(make([]byte, 1))
		want.Error(t, err, "EOF")
	}))
	defer web.Close()
	response, err := http.Post(web.URL, "text/plain", strings.NewReader("body"))
	want.NoError(t, err)
	defer response.Body.Close()
	fixture.Must(io.ReadAll(response.Body))
}
