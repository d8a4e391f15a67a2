package router

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"

	"postern/internal/fleet"
)

// A problem is an error in the form that servers answer with.
type problem struct {
	Status  int    `json:"code"`
	Message string `json:"message"`
}

func (p problem) Error() string { return p.Message }

// A refusal says that nothing has been done, so the call may go to another server.
type refusal struct {
	problem
	// owner names the server that holds the sandbox, if the refusal does.
	owner string
	// mayPass says that a server is draining or out of reach, so a later try may do better.
	mayPass bool
}

func (r refusal) Unwrap() error { return r.problem }

func unavailable(message string) refusal {
	return refusal{problem: problem{http.StatusServiceUnavailable, message}, mayPass: true}
}

func outOfReach(server string) refusal {
	return unavailable("the server " + server + " is out of reach: try again later")
}

var errNoServer = unavailable("no server of the fleet can take this call now: try again later")

// readRefusal closes the response.
func readRefusal(response *http.Response) refusal {
	defer response.Body.Close()
	r := refusal{problem{Message: response.Status}, response.Header.Get(fleet.OwnerHeader), response.StatusCode == http.StatusServiceUnavailable}
	content, _ := io.ReadAll(io.LimitReader(response.Body, maxRefusal))
	_ = json.Unmarshal(content, &r.problem) // The status will do.
	r.Status = response.StatusCode
	return r
}

// weight is higher for a refusal that tells the caller more. A full server would have taken the call, and one that is away might have.
func (r refusal) weight() int {
	return map[int]int{http.StatusTooManyRequests: 3, http.StatusServiceUnavailable: 2, http.StatusConflict: 1}[r.Status]
}

// join returns the one that the caller should hear. r may be the zero refusal.
func (r refusal) join(later refusal) refusal {
	mayPass := r.mayPass || later.mayPass
	if r.Status == 0 || later.weight() > r.weight() {
		r = later
	}
	r.mayPass = mayPass
	return r
}

func reply[T any](w http.ResponseWriter, status int, value T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value) // The caller may be gone.
}

func asProblem(err error) problem {
	if p, ok := errors.AsType[problem](err); ok {
		return p
	}
	return problem{http.StatusBadGateway, err.Error()}
}

func fail(w http.ResponseWriter, err error) {
	p := asProblem(err)
	if p.Status == http.StatusServiceUnavailable {
		w.Header().Set("Retry-After", "1")
	}
	reply(w, p.Status, p)
}
