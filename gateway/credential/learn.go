package credential

import (
	"mime"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"postern/gateway/credential/internal/carrier"
	"postern/gateway/internal/leased"
)

// maxBatchRequest is enough for a thousand objects. git-lfs asks for a hundred at a time.
const maxBatchRequest = 128 << 10

// learnKeys remembers the keys in a scrubbed response. A guest can make a host
// repeat any text, so they count only in the three places whose content the
// host's own protocol decides, and only if the request did not carry them.
func (p *Plan) learnKeys(resp *http.Response) error {
	if resp.Request == nil {
		return nil
	}
	switch resp.StatusCode {
	case http.StatusMovedPermanently, http.StatusFound, http.StatusSeeOther, http.StatusTemporaryRedirect, http.StatusPermanentRedirect:
		p.learnRedirect(resp)
	case http.StatusUnauthorized:
		p.learnRealm(resp.Header)
	case http.StatusOK:
		if p.target.isBatch() {
			return p.learnBatch(resp)
		}
		return p.learnRegistryToken(resp)
	}
	return nil
}

// isBareRead reports whether all that r carried is in its URL and headers.
func (p *Plan) isBareRead(r *http.Request) bool { return p.target.isRead() && r.ContentLength == 0 }

func (p *Plan) learnRedirect(resp *http.Response) {
	to, address, ok := p.resolve(resp.Header.Get("Location"))
	if !ok || !p.speaksFor(to) {
		return
	}
	keys := p.keysInQuery(address)
	p.handsOutKeys = len(keys) > 0
	if p.handsOutKeys && p.isBareRead(resp.Request) {
		p.remember(newCarried(p.asked, nil), digestOf(forReading, to.origin(), address.Path), keys)
	}
}

// A handedKey is a key as a later request would hold it.
type handedKey struct{ place, name, value string }

func (p *Plan) keysInQuery(address *url.URL) (keys []handedKey) {
	for name, value := range carrier.Parameters(address.RawQuery) {
		if p.set.MasksQuery(name) {
			keys = append(keys, handedKey{inQuery, name, value})
		}
	}
	return keys
}

func (p *Plan) remember(sent *carried, scope digest, keys []handedKey) {
	for _, key := range keys {
		if !sent.mayHold(key.value) {
			p.set.issued.keys.Add(issuedKey{scope, digestOf(key.place, key.name, key.value)}, struct{}{})
		}
	}
}

// isBatch reports whether every reading is a call to Git LFS's batch API.
func (t Target) isBatch() bool {
	hasSuffix := func(suffix, path string) bool { return strings.HasSuffix(path, suffix) }
	return allMatch(t.Paths, []string{"/objects/batch"}, hasSuffix) && allMatch(t.Methods, []string{http.MethodPost}, strings.EqualFold)
}

// holdBatch keeps the body of a batch request, to compare the answer with it.
func (p *Plan) holdBatch(held *leased.Bytes, out *http.Request) error {
	body, isWhole, err := holdRequest(held, out, maxBatchRequest)
	if isWhole {
		p.batch = body
	}
	return err
}

type batchAnswer struct {
	Objects []struct {
		Actions map[string]struct {
			Href   string            `json:"href"`
			Header map[string]string `json:"header"`
		} `json:"actions"`
	} `json:"objects"`
}

func (p *Plan) learnBatch(resp *http.Response) error {
	p.handsOutKeys = true
	texts, isJSON := carrier.JSONStrings(p.batch)
	if !isJSON || mediaType(resp.Header) != "application/vnd.git-lfs+json" {
		return nil
	}
	answer, err := peekJSON[batchAnswer](resp)
	sent := newCarried(p.asked, texts)
	for _, object := range answer.Objects {
		for _, action := range object.Actions {
			to, address, ok := p.resolve(action.Href)
			if !ok || !p.speaksFor(to) {
				continue
			}
			keys := p.keysInQuery(address)
			for name, value := range action.Header {
				keys = append(keys, handedKey{inHeader, http.CanonicalHeaderKey(name), value})
			}
			p.remember(sent, digestOf(forTransfer, to.origin(), address.Path), keys)
		}
	}
	return err
}

func mediaType(header http.Header) string {
	if len(header["Content-Type"]) != 1 {
		return ""
	}
	name, _, _ := mime.ParseMediaType(header["Content-Type"][0]) // What is malformed has no name.
	return name
}

// A realm is the token service of an OCI registry.
type realm struct {
	// scope is where its tokens pass.
	scope digest
	// isRegistry says that it is on the registry's own origin.
	isRegistry bool
}

// registryRoot returns what all readings of the path have up to OCI's /v2/, or "".
func (t Target) registryRoot() (root string) {
	for i, path := range t.Paths {
		before, _, found := strings.Cut(path, "/v2/")
		if !found || i > 0 && root != before+"/v2/" {
			return ""
		}
		root = before + "/v2/"
	}
	return root
}

var realmField = regexp.MustCompile(`(?i)realm="([^"]*)"`)

func (p *Plan) learnRealm(header http.Header) {
	root, challenge := p.target.registryRoot(), header.Get("Www-Authenticate")
	// A second realm may come from the name of a repository, which the challenge repeats.
	fields := realmField.FindAllStringSubmatch(challenge, 2)
	if root == "" || len(fields) != 1 || !strings.HasPrefix(strings.ToLower(challenge), "bearer ") {
		return
	}
	if to, address, ok := p.resolve(fields[0][1]); ok {
		service := realm{scope: digestOf(forRegistry, p.target.origin(), root), isRegistry: to.origin() == p.target.origin()}
		p.set.issued.realms.Add(digestOf(to.origin(), address.Path), service)
	}
}

// tokenParameters are those of a token request. Any other might be a login.
var tokenParameters = []string{"service", "scope", "account", "client_id", "offline_token"}

type tokenAnswer struct {
	Token       string `json:"token"`
	AccessToken string `json:"access_token"`
}

func (p *Plan) learnRegistryToken(resp *http.Response) error {
	if p.set.issued.realms.Len() == 0 {
		return nil
	}
	service, isRealm := p.set.issued.realms.Get(digestOf(p.target.origin(), p.url.Path))
	p.handsOutKeys = isRealm
	// Where nothing guards the service, the guest may have logged in as someone else.
	if !isRealm || !p.isBareRead(resp.Request) || !service.isRegistry && p.guard() == nil {
		return nil
	}
	for name := range carrier.Parameters(p.url.RawQuery) {
		if !slices.Contains(tokenParameters, name) {
			return nil
		}
	}
	answer, err := peekJSON[tokenAnswer](resp)
	p.remember(newCarried(p.asked, nil), service.scope, []handedKey{
		{inHeader, "Authorization", "Bearer " + answer.Token},
		{inHeader, "Authorization", "Bearer " + answer.AccessToken},
	})
	return err
}
