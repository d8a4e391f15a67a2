package registry

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"html"
	"io"
	"net/http"
	"net/url"
	"path"
	"regexp"
	"strings"

	"postern/gateway/registry/internal/protocol"
)

// namesURLs reports whether the response's body says where other things are.
func (p *Pass) namesURLs() bool {
	f := p.Fact
	return p.isToken || f.Operation == protocol.Metadata &&
		(f.Ecosystem == "npm" || f.Ecosystem == "pypi" && f.Version == "" || f.Ecosystem == "cargo" && f.Name == "")
}

// Inspect learns the URLs that a response names, and checks a download against
// the lockfile. It may replace the body, and calls alert if the bytes differ.
func (p *Pass) Inspect(response *http.Response, alert func(string)) error {
	switch status := response.StatusCode; {
	case status/100 == 3:
		if next, err := p.url.Parse(response.Header.Get("Location")); err == nil && response.Header.Get("Location") != "" {
			p.gate.named.add(p.registry, next, *p.Fact)
		}
	case status == http.StatusUnauthorized && p.Fact.Ecosystem == "oci":
		p.learnRealm(response.Header.Get("WWW-Authenticate"))
	case status/100 != 2 || response.Request.Method == http.MethodHead:
	case p.hashes != nil:
		response.Body = newVerifier(response.Body, p.hashes, func() error {
			err := fmt.Errorf("the download of %s %s differs from the hash in the lockfile", p.Fact.Name, p.Fact.Version)
			alert(err.Error())
			return err
		})
	case p.namesURLs():
		return p.scan(response)
	}
	return nil
}

var challengeField = regexp.MustCompile(`(realm|service)="([^"]*)"`)

func (p *Pass) learnRealm(challenge string) {
	fields := map[string]string{}
	for _, match := range challengeField.FindAllStringSubmatch(challenge, -1) {
		fields[match[1]] = match[2]
	}
	if address, err := url.Parse(fields["realm"]); err == nil && p.gate.named.canonicalize(p.registry, address) {
		p.gate.named.realms.Add(address.Scheme+"://"+address.Host+address.Path, realm{p.registry, fields["service"]})
	}
}

// Each pattern starts with a literal, which makes a long document quick to search.
var (
	jsonString = `"\s*:\s*("(?:[^"\\]|\\.)*")`
	pointers   = map[string][]*regexp.Regexp{
		"npm":   {regexp.MustCompile(`"tarball` + jsonString)},
		"pypi":  {regexp.MustCompile(`"url` + jsonString), regexp.MustCompile(`href=("[^"]*"|'[^']*')`)},
		"cargo": {regexp.MustCompile(`"dl` + jsonString)},
		"oci":   {regexp.MustCompile(`token` + jsonString)},
	}
)

// scan hands the guest the body uncompressed, and reads it on the way.
func (p *Pass) scan(response *http.Response) error {
	var plain io.Reader = response.Body
	switch strings.ToLower(response.Header.Get("Content-Encoding")) {
	case "", "identity":
	case "gzip":
		var err error
		if plain, err = gzip.NewReader(response.Body); err != nil {
			return errors.New("the registry's answer is not the gzip that it claims to be")
		}
		response.Header.Del("Content-Encoding")
		response.Header.Del("Content-Length")
		response.ContentLength = -1
	default:
		return errors.New("the registry's answer has an encoding that it was not asked for")
	}
	response.Body = &scanner{Closer: response.Body, source: plain, pass: p}
	return nil
}

// longestPointer is the most that one match can span.
const longestPointer = 8 << 10

type scanner struct {
	io.Closer
	source io.Reader
	pass   *Pass
	// window starts with the end of the last read, after its last match.
	window []byte
}

func (s *scanner) Read(buffer []byte) (int, error) {
	n, err := s.source.Read(buffer)
	s.window = append(s.window, buffer[:n]...)
	done := max(0, len(s.window)-longestPointer)
	for _, pattern := range pointers[s.pass.Fact.Ecosystem] {
		for _, at := range pattern.FindAllSubmatchIndex(s.window, -1) {
			var value string
			if quoted := s.window[at[2]:at[3]]; bytes.HasPrefix(s.window[at[0]:], []byte("href")) {
				value = html.UnescapeString(string(quoted[1 : len(quoted)-1]))
			} else if json.Unmarshal(quoted, &value) != nil {
				continue
			}
			s.pass.learn(value)
			done = max(done, at[1])
		}
	}
	s.window = append(s.window[:0], s.window[done:]...)
	return n, err
}

func (p *Pass) learn(value string) {
	n, fact := p.gate.named, *p.Fact
	switch fact.Ecosystem {
	case "oci":
		n.tokens.Add(sha256.Sum256([]byte(value)), struct{}{})
		return
	case "cargo":
		n.addCrates(p.registry, value)
		return
	}
	address, err := p.url.Parse(value)
	if err != nil {
		return
	}
	// Whoever publishes a package writes much of its metadata, so only what looks like one of its files counts.
	file := path.Base(address.Path)
	if fact.Ecosystem == "npm" {
		if !strings.HasSuffix(file, ".tgz") {
			// Some registries end the path in VERSION/DIGEST.
			file = path.Base(fact.Name) + "-" + path.Base(path.Dir(address.Path)) + ".tgz"
		}
		file = fact.Name + "/-/" + file
	}
	found := p.registry.protocol.Read(file)
	if found == nil || found.Name != fact.Name || found.Operation != protocol.Download || strings.Contains(address.Path, ":/") {
		return
	}
	if _, err := p.gate.checkLocks(found); err == nil {
		n.add(p.registry, address, *found)
	}
}
