package control

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/user"
	"slices"
	"strings"
	"syscall"
	"time"

	"postern/gateway"
	"postern/internal/text"
)

// ErrNotRunning means that no such sandbox runs on this host for this user.
var ErrNotRunning = errors.New("no such sandbox is running for this user")

var errNoTask = errors.New("that sandbox has no way in: it is a proxy's, or an older Postern runs it")

// Operator names the user, for records.
func Operator() string {
	name := fmt.Sprint("uid ", os.Getuid())
	if account, err := user.Current(); err == nil {
		name = account.Username
	}
	if caller := os.Getenv("SUDO_USER"); caller != "" && os.Getuid() == 0 {
		name += " (sudo by " + caller + ")"
	}
	return name
}

// OnBehalfOf adds to who the name that it gave for someone else, marked as a claim that nobody checked.
func OnBehalfOf(who, claim string) string {
	const maxClaim = 200
	if claim == "" {
		return who
	}
	return fmt.Sprintf("%s (claims to answer for %q)", who, text.Shorten(claim, maxClaim))
}

// A listing is one sandbox's answer.
type listing struct {
	requests []gateway.AccessRequest
	err      error
}

func running() (sandboxes []string, err error) {
	dir, err := openFolder()
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return dir.Readdirnames(0)
}

// listAll asks the running sandboxes side by side. Each of count listings arrives as soon as it is known.
func listAll(ctx context.Context) (listings <-chan listing, count int, err error) {
	sandboxes, err := running()
	answers := make(chan listing, len(sandboxes))
	for _, sandbox := range sandboxes {
		go func() { answers <- list(ctx, sandbox) }()
	}
	return answers, len(sandboxes), err
}

func list(ctx context.Context, sandbox string) listing {
	var own []gateway.AccessRequest
	answer, err := call(ctx, sandbox, http.MethodGet, "/requests", gateway.Grant{})
	if err == nil {
		err = json.Unmarshal(answer, &own)
	}
	if err != nil && !errors.Is(err, ErrNotRunning) {
		return listing{err: fmt.Errorf("sandbox %s: %w", sandbox, err)}
	}
	return listing{requests: own}
}

// Requests returns the requests for access of every running sandbox.
func Requests(ctx context.Context) ([]gateway.AccessRequest, error) {
	listings, count, err := listAll(ctx)
	all := []gateway.AccessRequest{}
	for range count {
		next := <-listings
		all = append(all, next.requests...)
		err = errors.Join(err, next.err)
	}
	slices.SortStableFunc(all, func(a, b gateway.AccessRequest) int { return strings.Compare(a.Sandbox, b.Sandbox) })
	return all, err
}

// Find returns one request. It does not wait for the other sandboxes, since one of them may be stuck.
func Find(ctx context.Context, id string) (gateway.AccessRequest, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	listings, count, err := listAll(ctx)
	for range count {
		next := <-listings
		for _, request := range next.requests {
			if strings.EqualFold(request.ID, id) {
				return request, nil
			}
		}
		err = errors.Join(err, next.err)
	}
	return gateway.AccessRequest{}, errors.Join(fmt.Errorf("no running sandbox has the request %.40q: `postern sandbox requests` lists them", id), err)
}

// Answer approves or denies a request, in whichever sandbox made it.
func Answer(ctx context.Context, id string, approve bool, grant gateway.Grant) (gateway.AccessRequest, error) {
	request, err := Find(ctx, id)
	if err != nil {
		return request, err
	}
	verb := "/deny"
	if approve {
		verb = "/approve"
	}
	// A sandbox of an older release would ignore these two, and grant more than was meant. It lacks this route.
	if approve && (grant.Path != "" || grant.Once) {
		verb = "/approve-narrowly"
	}
	_, err = call(ctx, request.Sandbox, http.MethodPost, "/requests/"+url.PathEscape(request.ID)+verb, grant)
	return request, err
}

// SetPaused pauses or resumes a sandbox.
func SetPaused(ctx context.Context, sandbox string, paused bool) error {
	path := "/resume"
	if paused {
		path = "/pause"
	}
	_, err := call(ctx, sandbox, http.MethodPost, path, gateway.Grant{})
	return err
}

// dial opens the folder itself, since it can outlive a call that was cancelled.
func dial(ctx context.Context, sandbox string) (net.Conn, error) {
	dir, err := openFolder()
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	conn, err := new(net.Dialer).DialContext(ctx, "unix", dir.socket(sandbox))
	if errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, os.ErrNotExist) {
		os.Remove(dir.socket(sandbox)) // Its process was killed.
		return nil, ErrNotRunning
	}
	return conn, err
}

// call is for what a sandbox answers at once.
func call[Order any](ctx context.Context, sandbox, method, path string, order Order) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	return await(ctx, sandbox, method, path, order)
}

func await[Order any](ctx context.Context, sandbox, method, path string, order Order) ([]byte, error) {
	response, err := send(ctx, sandbox, method, path, order)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusNotFound && strings.HasPrefix(path, "/task") {
		return nil, errNoTask
	}
	answer, err := io.ReadAll(io.LimitReader(response.Body, maxListing))
	if err == nil && response.StatusCode != http.StatusOK {
		err = errors.New(strings.TrimSpace(string(answer)))
	}
	return answer, err
}

func send[Order any](ctx context.Context, sandbox, method, path string, order Order) (*http.Response, error) {
	if sandbox == "" || strings.ContainsAny(sandbox, "./") {
		return nil, ErrNotRunning
	}
	body, err := json.Marshal(order)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, method, "http://sandbox"+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return dial(ctx, sandbox)
		},
	}
	response, err := transport.RoundTrip(request)
	if errors.Is(err, io.EOF) {
		err = errors.New("the sandbox ended before it answered")
	}
	return response, err
}
