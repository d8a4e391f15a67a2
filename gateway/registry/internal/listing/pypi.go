package listing

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net/url"
	"path"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/net/html"

	"postern/gateway/registry/internal/protocol"
)

// PyPI reads a project's page of the simple API, as JSON (PEP 691 and 700) or as HTML (PEP 503).
func PyPI(source io.Reader, reserve func(int64) error) (*Listing, error) {
	return PyPIFiles(nil)(source, reserve)
}

// A File is what a project's page says of one file.
type File struct {
	// Link may be relative to the page.
	Link, SHA256, RequiresPython string
	IsYanked                     bool
	// IsExternal marks a link that an index has copied from the publisher's metadata.
	IsExternal bool
}

// PyPIFiles is [PyPI] that also calls onFile for each file.
func PyPIFiles(onFile func(File) error) Reader {
	return func(source io.Reader, reserve func(int64) error) (*Listing, error) {
		l := &Listing{reserve: reserve, onFile: onFile}
		return l, l.readSimple(source)
	}
}

func (l *Listing) addFile(file File, date string) error {
	if err := l.add(fileName(file.Link), ParseDate(date)); err != nil || l.onFile == nil {
		return err
	}
	if link, digest, found := strings.Cut(file.Link, "#sha256="); found {
		file.Link = link
		file.SHA256 = digest
	}
	return l.onFile(file)
}

func (l *Listing) readSimple(source io.Reader) error {
	buffered := bufio.NewReaderSize(source, 512)
	start, err := buffered.Peek(512)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	// Not every mirror labels its pages well.
	if bytes.HasPrefix(bytes.TrimSpace(start), []byte("{")) {
		return l.readSimpleJSON(buffered)
	}
	return l.readSimpleHTML(buffered)
}

// PyPIProject reads the JSON API's document about a project, which is never changed.
func PyPIProject(source io.Reader, reserve func(int64) error) (*Listing, error) {
	l := &Listing{reserve: reserve}
	_, err := l.readDocument(source, func(d document, name string) error {
		if name != "releases" {
			return d.skip()
		}
		_, err := d.object(func(string) error {
			_, err := d.array(l.readFile)
			return err
		})
		return err
	})
	return l, err
}

// fileName goes by the URL, since that is all that a download shows.
func fileName(link string) string {
	address, err := url.Parse(link)
	if err != nil {
		return ""
	}
	return strings.Clone(path.Base(address.Path))
}

func (l *Listing) readFile(value jsontext.Value) (string, error) {
	var file struct {
		URL     jsontext.Value `json:"url"`
		Time    jsontext.Value `json:"upload-time"`
		APITime jsontext.Value `json:"upload_time_iso_8601"`
		OldTime jsontext.Value `json:"upload_time"`
		Hashes  struct {
			SHA256 jsontext.Value `json:"sha256"`
		} `json:"hashes"`
		Python jsontext.Value `json:"requires-python"`
		Yanked jsontext.Value `json:"yanked"`
	}
	if err := json.Unmarshal(value, &file, lenient); err != nil {
		return "", err
	}
	date := textOf(file.Time)
	for _, other := range []jsontext.Value{file.APITime, file.OldTime} {
		if date == "" {
			date = textOf(other)
		}
	}
	return "", l.addFile(File{
		Link: textOf(file.URL), SHA256: textOf(file.Hashes.SHA256), RequiresPython: textOf(file.Python),
		IsYanked: file.Yanked.Kind() == 't' || textOf(file.Yanked) != "",
	}, date)
}

func (l *Listing) readSimpleJSON(source io.Reader) error {
	var files, versions []item
	_, err := l.readDocument(source, func(d document, name string) (err error) {
		switch name {
		case "files":
			files, err = d.array(l.readFile)
		case "versions":
			versions, err = d.array(func(version jsontext.Value) (string, error) { return textOf(version), nil })
		default:
			err = d.skip()
		}
		return err
	})
	l.Edits = func() Edits {
		shown := map[string]bool{}
		for _, release := range l.Releases {
			if release.IsHidden {
				continue
			}
			if file := protocol.Named("pypi").Read(release.Key); file != nil {
				shown[protocol.PyPIVersion(file.Version)] = true
			}
		}
		isGone := func(i int) bool { return !shown[protocol.PyPIVersion(versions[i].name)] }
		return append(remove(files, l.isHidden), remove(versions, isGone)...)
	}
	return err
}

func (l *Listing) readSimpleHTML(source io.Reader) error {
	var links []span
	var offset int64
	tokens := html.NewTokenizer(&window{source: source, listing: l, parsed: func() int64 { return offset }})
	for isInLink := false; ; {
		kind := tokens.Next()
		if kind == html.ErrorToken {
			break
		}
		start := offset
		offset += int64(len(tokens.Raw()))
		var name []byte
		if kind != html.TextToken {
			name, _ = tokens.TagName()
		}
		isAnchor := string(name) == "a"
		if isAnchor && kind != html.EndTagToken {
			if err := l.readLink(tokens); err != nil {
				return err
			}
			links = append(links, span{start: start})
			isInLink = true
		}
		if isInLink {
			links[len(links)-1].end = offset
			isInLink = !isAnchor || kind != html.EndTagToken
		}
	}
	if err := tokens.Err(); !errors.Is(err, io.EOF) {
		return err
	}
	l.Edits = func() Edits { return l.cut(links) }
	return nil
}

func (l *Listing) readLink(tokens *html.Tokenizer) error {
	var file File
	var date string
	for more := true; more; {
		var name, value []byte
		name, value, more = tokens.TagAttr()
		switch string(name) {
		case "href":
			file.Link = string(value)
		case "rel":
			file.IsExternal = string(value) != "internal"
		case "data-requires-python":
			file.RequiresPython = string(value)
		case "data-yanked":
			file.IsYanked = true
		case "data-upload-time":
			date = string(value)
		}
	}
	return l.addFile(file, date)
}
