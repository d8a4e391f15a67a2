//go:build linux

package envd

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"postern/test/fixture"
	"postern/test/want"
)

func TestAnUploadThatIsCutShortIsAnError(t *testing.T) {
	const form = "--b\r\nContent-Disposition: form-data; name=\"file\"; filename=\"dir/a\"\r\n\r\ncontent\r\n--b--\r\n"
	for _, c := range []struct{ target, header, value, body string }{
		{"/files", "Content-Type", "multipart/form-data; boundary=b", form},
		{"/files?path=dir/a", "Content-Encoding", "gzip", string(fixture.Gzip([]byte("content")))},
	} {
		upload := func(body string) (fixture.Files, error) {
			request := httptest.NewRequest(http.MethodPost, c.target, strings.NewReader(body))
			request.Header.Set(c.header, c.value)
			stored := fixture.Files{}
			return stored, eachUpload(request, func(name string, content io.Reader) error {
				whole, err := io.ReadAll(content)
				stored[name] = string(whole)
				return err
			})
		}
		want.Equal(t, fixture.Must(upload(c.body)), fixture.Files{"dir/a": "content"})
		for _, cut := range []int{4, 12} {
			_, err := upload(c.body[:len(c.body)-cut])
			want.Error(t, err)
		}
	}
}
