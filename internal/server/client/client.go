// Package client calls `postern serve`.
package client

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"postern/internal/server/e2b"
)

// DefaultAddress is where a server listens unless it is told otherwise.
const DefaultAddress = "127.0.0.1:3129"

// A Client calls one server with one key.
type Client struct {
	URL, Key string
	HTTP     *http.Client
}

// FromEnvironment reads POSTERN_URL and POSTERN_API_KEY.
func FromEnvironment() Client {
	address := cmp.Or(os.Getenv("POSTERN_URL"), DefaultAddress)
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	return Client{strings.TrimRight(address, "/"), strings.TrimSpace(os.Getenv("POSTERN_API_KEY")), http.DefaultClient}
}

// A Fault is the server's refusal.
type Fault struct {
	Status  int
	Message string
}

func (f Fault) Error() string { return f.Message }

// A Sandbox is one as the server shows it.
type Sandbox struct {
	ID       string            `json:"sandboxID"`
	Profile  string            `json:"templateID"`
	State    string            `json:"state"`
	EndAt    time.Time         `json:"endAt"`
	Metadata map[string]string `json:"metadata"`
	Token    string            `json:"envdAccessToken,omitempty"`
}

// None stands for no body.
type None = struct{}

// Call sends JSON, and reads JSON.
func Call[Out, In any](ctx context.Context, c Client, method, path string, in In) (out Out, err error) {
	if c.Key == "" {
		return out, errors.New("set POSTERN_API_KEY, and POSTERN_URL unless the server is at " + DefaultAddress)
	}
	body, err := json.Marshal(in)
	if err != nil {
		return out, err
	}
	answer, err := c.send(ctx, method, path, http.Header{"X-Api-Key": {c.Key}, "Content-Type": {"application/json"}}, bytes.NewReader(body))
	if err != nil {
		return out, err
	}
	defer answer.Close()
	err = json.NewDecoder(answer).Decode(&out)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return out, err
}

func (c Client) send(ctx context.Context, method, path string, header http.Header, body io.Reader) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.URL+path, body)
	if err != nil {
		return nil, err
	}
	request.Header = header
	response, err := c.HTTP.Do(request)
	if err != nil {
		return nil, fmt.Errorf("%w: is `postern serve` running there?", err)
	} else if response.StatusCode/100 == 2 {
		return response.Body, nil
	}
	defer response.Body.Close()
	fault := Fault{Message: response.Status}
	_ = json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&fault) // The status will do.
	fault.Status = response.StatusCode
	return nil, fault
}

// Guest reaches the processes and files of one sandbox.
type Guest struct {
	Client
	Sandbox
	User string
}

func (g Guest) send(ctx context.Context, method, path, kind string, body io.Reader) (io.ReadCloser, error) {
	asUser := http.Request{Header: http.Header{"E2b-Sandbox-Id": {g.ID}, "X-Access-Token": {g.Token}, "Content-Type": {kind}}}
	asUser.SetBasicAuth(g.User, "")
	return g.Client.send(ctx, method, path, asUser.Header, body)
}

// Download returns a file's content.
func (g Guest) Download(ctx context.Context, path string) (io.ReadCloser, error) {
	return g.send(ctx, http.MethodGet, "/files?path="+url.QueryEscape(path), "", nil)
}

// Upload writes a file.
func (g Guest) Upload(ctx context.Context, path string, content io.Reader) error {
	return closed(g.send(ctx, http.MethodPost, "/files?path="+url.QueryEscape(path), "application/octet-stream", content))
}

// IsFolder reports whether path is a folder, or a link to one.
func (g Guest) IsFolder(ctx context.Context, path string) (bool, error) {
	body, _ := json.Marshal(map[string]string{"path": path}) // It holds only text.
	answer, err := g.send(ctx, http.MethodPost, "/filesystem.Filesystem/Stat", "application/json", bytes.NewReader(body))
	if err != nil {
		return false, err
	}
	defer answer.Close()
	var found struct{ Entry struct{ Type string } }
	err = json.NewDecoder(io.LimitReader(answer, 1<<20)).Decode(&found)
	return found.Entry.Type == "FILE_TYPE_DIRECTORY", err
}

// DownloadFolder returns a tar of a folder. The guest wrote it, so it may hold anything.
func (g Guest) DownloadFolder(ctx context.Context, path string) (io.ReadCloser, error) {
	return g.send(ctx, http.MethodGet, "/folders?path="+url.QueryEscape(path), "", nil)
}

// UploadFolder unpacks a tar as path, or as name inside path if that is a folder already.
func (g Guest) UploadFolder(ctx context.Context, path, name string, tar io.Reader) error {
	return closed(g.send(ctx, http.MethodPost, "/folders?"+url.Values{"path": {path}, "name": {name}}.Encode(), "application/x-tar", tar))
}

func closed(answer io.ReadCloser, err error) error {
	if err != nil {
		return err
	}
	return answer.Close()
}

// Tell calls a method about a running process.
func (g Guest) Tell(ctx context.Context, method string, call e2b.Call) error {
	body, _ := json.Marshal(call) // It is a plain struct.
	return closed(g.send(ctx, http.MethodPost, "/process.Process/"+method, "application/json", bytes.NewReader(body)))
}

// Run runs a command to its end, and calls started with its process id.
func (g Guest) Run(ctx context.Context, start e2b.Start, stdout, stderr io.Writer, started func(pid int)) (e2b.Ended, error) {
	var body bytes.Buffer
	_ = e2b.Send(&body, start) // It is a plain struct.
	events, err := g.send(ctx, http.MethodPost, "/process.Process/Start", e2b.StreamType, &body)
	if err != nil {
		return e2b.Ended{}, err
	}
	defer events.Close()
	for {
		update, err := e2b.Receive[e2b.Update](events)
		switch event := update.Event; {
		case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
			return e2b.Ended{}, errors.New("the sandbox ended or was paused before the command did")
		case event.Start != nil && started != nil:
			started(event.Start.PID)
		case event.Data != nil:
			_, outErr := stdout.Write(append(event.Data.Stdout, event.Data.PTY...))
			_, errErr := stderr.Write(event.Data.Stderr)
			err = cmp.Or(outErr, errErr)
		case event.End != nil:
			_, _ = io.Copy(io.Discard, events) // That frees the connection.
			return *event.End, nil
		}
		if err != nil {
			return e2b.Ended{}, err
		}
	}
}
