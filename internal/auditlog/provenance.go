package auditlog

import (
	"context"
	"strings"
	"time"

	"postern/audit"
)

// A Sighting is one place in the log where some content was.
type Sighting struct {
	// How is "came_in" or "went_out" for a body, "at_start" for a file of the
	// workspace, and "written" for one that the task added or changed.
	How     string    `json:"how"`
	Sandbox string    `json:"sandbox"`
	Time    time.Time `json:"time"`
	// ID and Request name the decision, and Path the file.
	ID      string `json:"id,omitempty"`
	Request string `json:"request,omitempty"`
	Path    string `json:"path,omitempty"`
}

// Provenance finds the content whose SHA-256 is digest. It also counts the compressed
// bodies that cannot be compared, because their records lack the content's digest.
func Provenance(ctx context.Context, q Query, digest string) (found []Sighting, uncompared int, err error) {
	found = []Sighting{}
	pending := Pending[string]{}
	err = q.Each(ctx, func(r *audit.Record, _ []byte) error {
		if ExpectsResult(r) {
			pending.Put(r, Subject(r))
		}
		for _, file := range r.Files {
			if file.SHA256 == digest {
				how := "written"
				if file.Change == audit.Present {
					how = "at_start"
				}
				found = append(found, Sighting{How: how, Sandbox: r.Sandbox, Time: r.Time, Path: file.Path})
			}
		}
		if r.Kind != audit.KindResult {
			return nil
		}
		request, _ := pending.Take(r)
		for _, field := range r.Missing {
			if strings.HasSuffix(field, "_content_sha256") {
				uncompared++
			}
		}
		if r.RequestSHA256 == digest || r.RequestContentSHA256 == digest {
			found = append(found, Sighting{How: "went_out", Sandbox: r.Sandbox, Time: r.Time, ID: r.ID, Request: request})
		}
		if r.ResponseSHA256 == digest || r.ResponseContentSHA256 == digest {
			found = append(found, Sighting{How: "came_in", Sandbox: r.Sandbox, Time: r.Time, ID: r.ID, Request: request})
		}
		return nil
	})
	return found, uncompared, err
}
