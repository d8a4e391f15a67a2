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
)

// ErrNotRunning means that no such sandbox runs on this host for this user.
var ErrNotRunning = errors.New("no such sandbox is running for this user")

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

// Requests returns the requests for access of every running sandbox.
func Requests(ctx context.Context) ([]gateway.AccessRequest, error) {
	dir, err := openFolder()
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	sandboxes, err := dir.Readdirnames(0)
	slices.Sort(sandboxes)
	all := []gateway.AccessRequest{}
	for _, sandbox := range sandboxes {
		var own []gateway.AccessRequest
		answer, failure := call(ctx, sandbox, http.MethodGet, "/requests", gateway.Grant{})
		if failure == nil {
			failure = json.Unmarshal(answer, &own)
		}
		if failure != nil && !errors.Is(failure, ErrNotRunning) {
			err = errors.Join(err, fmt.Errorf("sandbox %s: %w", sandbox, failure))
		}
		all = append(all, own...)
	}
	return all, err
}

// Answer approves or denies a request, in whichever sandbox made it.
func Answer(ctx context.Context, id string, approve bool, grant gateway.Grant) (gateway.AccessRequest, error) {
	requests, err := Requests(ctx)
	at := slices.IndexFunc(requests, func(r gateway.AccessRequest) bool { return strings.EqualFold(r.ID, id) })
	if at < 0 {
		return gateway.AccessRequest{}, errors.Join(fmt.Errorf("no running sandbox has the request %.40q: `postern sandbox requests` lists them", id), err)
	}
	verb := "/deny"
	if approve {
		verb = "/approve"
	}
	_, err = call(ctx, requests[at].Sandbox, http.MethodPost, "/requests/"+url.PathEscape(requests[at].ID)+verb, grant)
	return requests[at], err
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

func call(ctx context.Context, sandbox, method, path string, grant gateway.Grant) ([]byte, error) {
	if sandbox == "" || strings.ContainsAny(sandbox, "./") {
		return nil, ErrNotRunning
	}
	dir, err := openFolder()
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	body, err := json.Marshal(grant)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, method, "http://sandbox"+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	client := http.Client{Timeout: 30 * time.Second, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", dir.socket(sandbox))
		},
	}}
	response, err := client.Do(request)
	if errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, os.ErrNotExist) {
		os.Remove(dir.socket(sandbox)) // Its process was killed.
		return nil, ErrNotRunning
	} else if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(io.LimitReader(response.Body, maxMessage))
	if err == nil && response.StatusCode != http.StatusOK {
		err = errors.New(strings.TrimSpace(string(answer)))
	}
	return answer, err
}
