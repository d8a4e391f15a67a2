package registry

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"html"
	"io"
	"net/http"
	"net/url"
	"regexp"

	"postern/gateway/internal/coding"
	"postern/gateway/internal/leased"
	"postern/gateway/internal/memory"
	"postern/gateway/registry/internal/protocol"
)

// namesURLs reports whether the response's body says where other things are.
func (p *Pass) namesURLs() bool {
	f := p.Fact
	return p.isToken || f.Operation == protocol.Metadata &&
		(f.Ecosystem == "npm" || f.Ecosystem == "pypi" && f.Version == "" || f.Ecosystem == "cargo" && f.Name == "")
}

// Inspect learns the URLs that a response names, hides the versions that are too new, and checks
// a download against the lockfile. It may replace the response, and calls alert if the bytes differ.
func (p *Pass) Inspect(response *http.Response, alert func(string)) error {
	switch status := response.StatusCode; {
	case p.readsDates() && (status/100 == 2 || status == http.StatusNotModified):
		return p.rewind(response)
	case status/100 == 3:
		if next, err := p.url.Parse(response.Header.Get("Location")); err == nil && response.Header.Get("Location") != "" {
			if p.url.Host == p.registry.base.Host {
				p.takeHost(leased.ContextOf(response), next)
			}
			p.gate.named.addRedirect(p, next)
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
	if address, err := url.Parse(fields["realm"]); err == nil {
		p.gate.named.addRealm(p.registry, address, fields["service"])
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

var errUnaskedEncoding = errors.New("the registry's answer has an encoding that it was not asked for")

// scan hands the guest the body uncompressed, and reads it on the way. Its
// window and decoder are leased until the body ends or is closed.
func (p *Pass) scan(response *http.Response) error {
	name := coding.Of(response.Header)
	if name != "" && name != "gzip" {
		return errUnaskedEncoding
	}
	held := leased.NewBytes(leased.ContextOf(response), memory.Stream)
	if err := held.Take(scannerCost); err != nil {
		return err
	}
	if name == "" {
		response.Body = leased.NewBody(&scanner{source: response.Body, pass: p}, response.Body, held.Release)
		return nil
	}
	decoder, err := coding.NewReader(name, response.Body, held.Take)
	if err != nil {
		held.Release()
		return err
	}
	release := func() {
		_ = decoder.Close() // It only frees memory.
		held.Release()
	}
	// The guest can be told of a failure only before the header is sent.
	plain := bufio.NewReaderSize(decoder, 1)
	if _, err := plain.Peek(1); err != nil && !errors.Is(err, io.EOF) {
		release()
		return fmt.Errorf("read the registry's gzip answer: %w", err)
	}
	response.Header.Del("Content-Encoding")
	response.Header.Del("Content-Length")
	response.ContentLength = -1
	response.Body = leased.NewBody(&scanner{source: plain, pass: p}, response.Body, release)
	return nil
}

const (
	// longestPointer is the most that one match can span.
	longestPointer = 8 << 10
	// windowSize has room for that and for one read.
	windowSize = 28 << 10
	// scannerCost covers the window and the scanner itself.
	scannerCost = 32 << 10
)

type scanner struct {
	source io.Reader
	pass   *Pass
	// window starts with the end of the last read, after its last match.
	window []byte
}

func (s *scanner) Read(buffer []byte) (int, error) {
	if s.window == nil {
		s.window = make([]byte, 0, windowSize)
	}
	n, err := s.source.Read(buffer[:min(len(buffer), windowSize-len(s.window))])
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
	n := p.gate.named
	switch p.Fact.Ecosystem {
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
	listed := p.listed()
	file := listed.readFile(address)
	if file == nil {
		return
	}
	if _, err := p.gate.checkLocks(file); err == nil {
		n.addFile(listed, address)
	}
}
