package relay

import (
	"net/http"
	"net/textproto"
	"strings"

	"postern/gateway/internal/decide"
)

// A Guard changes a response before the guest sees it. After an error nothing of it is passed on.
type Guard func(r *Relay, v *decide.Verdict, response *http.Response) error

var hopByHop = []string{"Connection", "Proxy-Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization", "Te", "Trailer", "Transfer-Encoding", "Upgrade"}

// DropRouting removes the headers of one hop, and Alt-Svc, which would send the
// client to a name, port or protocol that is refused.
func DropRouting(_ *Relay, _ *decide.Verdict, response *http.Response) error {
	header := response.Header
	delete(header, "Alt-Svc")
	if response.StatusCode == http.StatusSwitchingProtocols {
		return nil
	}
	for _, line := range header["Connection"] {
		for name := range strings.SplitSeq(line, ",") {
			header.Del(textproto.TrimString(name))
		}
	}
	for _, name := range hopByHop {
		delete(header, name)
	}
	return nil
}

// CheckRegistry holds a registry's answer against the lockfiles, and learns the URLs that it names.
func CheckRegistry(r *Relay, v *decide.Verdict, response *http.Response) error {
	pass := v.Request.Registry()
	if pass == nil {
		return nil
	}
	return pass.Inspect(response, func(message string) { r.config.Detector.Lock(v, message) })
}

// ScrubSecrets masks the secrets that an origin echoes.
func ScrubSecrets(_ *Relay, v *decide.Verdict, response *http.Response) error {
	return v.Request.Credentials().Scrub(response)
}

// LearnGitHub notes which repository the ids and signed URLs in an answer belong to.
func LearnGitHub(_ *Relay, v *decide.Verdict, response *http.Response) error {
	source := v.Request.GitHubSource()
	if source == nil {
		return nil
	}
	return source.Learn(v.Flow().Context(), response)
}
