package board

import (
	"net/http"
	"net/url"
	"path"
	"strings"

	"postern/audit"
	"postern/dns/hostname"
	"postern/internal/auditlog"
	"postern/internal/text"
)

// maxText bounds what is kept of a path, which the guest chooses.
const maxText = 200

type action uint8

const (
	noAction action = iota
	pushes
	fetches
	gets
	puts
	posts
)

// A request is what its result needs to know of a decision.
type request struct {
	host, text string
	time       int64
	isMessage  bool
	action     action
	// own is the resource or repository. beside is its folder's listing for puts, its folder's members for gets, and its own members for posts.
	own, beside uint64
}

func (d *Detector) newRequest(r *audit.Record) request {
	t := r.Target()
	q := request{host: t.Host, time: r.Time.UnixMicro(), isMessage: r.Socket != ""}
	if q.isMessage {
		return q
	}
	q.text = strings.Clone(text.Shorten(auditlog.TargetText(audit.KindHTTP, t), maxText))
	place := hostname.Join(t.Host, t.Port)
	resource, _ := url.PathUnescape(t.RawPath)
	resource = path.Clean("/" + resource)
	folder := path.Dir(resource)
	q.own = d.hash("at", place, resource)
	switch last := path.Base(resource); {
	case last == "git-receive-pack":
		q.action, q.own = pushes, d.hash("git", place, strings.TrimSuffix(folder, ".git"))
	case last == "git-upload-pack":
		q.action, q.own = fetches, d.hash("git", place, strings.TrimSuffix(folder, ".git"))
	case last == "mcp" || last == "sse" || t.Method == http.MethodOptions:
		// These keep each caller's session apart at one address.
	case t.Method == http.MethodGet || t.Method == http.MethodHead || t.Method == "PROPFIND":
		q.action, q.beside = gets, d.hash("in", place, folder)
	case t.Method != http.MethodPost:
		// A listing of the folder shows the name, which can be the whole message.
		q.action, q.beside = puts, d.hash("at", place, folder)
	case resource == "/":
		q.action, q.beside = posts, q.own
	default:
		q.action, q.beside = posts, d.hash("in", place, resource)
	}
	return q
}

// effects returns the resources that an answered request wrote and read.
func (q request) effects(result *audit.Record) (wrote, got []key) {
	both := []key{{hash: q.own}, {hash: q.beside}}
	switch {
	case q.action == pushes:
		return both[:1], nil
	case q.action == fetches:
		return nil, both[:1]
	case result.Model != "":
		// A model keeps each caller's session apart too.
		return nil, nil
	case q.action == gets:
		return nil, both
	case q.action == puts, q.action == posts && result.Status == http.StatusCreated:
		return both, nil
	case q.action == posts && result.BytesOut > 0:
		return both[:1], nil
	}
	return nil, nil
}
