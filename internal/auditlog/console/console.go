// Package console is the web console for an audit folder. Pages are rendered
// here, by templates that escape all text, and load nothing from elsewhere.
package console

import (
	"bytes"
	"context"
	"crypto/subtle"
	"embed"
	"html/template"
	"net/http"
	"strings"
	"time"

	"postern/audit"
	"postern/internal/auditlog"
	"postern/internal/text"
)

//go:embed static pages
var files embed.FS

var pages = template.Must(template.New("").Funcs(template.FuncMap{
	"line": text.Line, "size": auditlog.Size, "labels": auditlog.LabelText, "sum": sum, "shorten": text.Shorten,
	"clock": func(t time.Time) string { return t.UTC().Format("15:04:05.000") },
	"when":  func(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05") },
	"code": func(source string) string {
		lines := strings.Split(strings.ReplaceAll(source, "\t", "    "), "\n")
		for i, line := range lines {
			lines[i] = text.Line(line)
		}
		return strings.Join(lines, "\n")
	},
}).ParseFS(files, "pages/*"))

func sum(counts map[string]int64) (total int64) {
	for _, n := range counts {
		total += n
	}
	return total
}

type console struct {
	dir      string
	root     string
	policies auditlog.Policies
	state    *state
}

// New follows dir, which may be a store, until ctx ends. It serves only under /TOKEN/: a cookie would
// also go to every other port of this host.
func New(ctx context.Context, dir, token string, trust audit.VerifyOptions) http.Handler {
	c := &console{dir: auditlog.FolderOf(dir), root: "/" + token + "/", policies: auditlog.NewPolicies(dir), state: &state{}}
	go c.state.follow(ctx, dir)
	go c.state.verify(ctx, dir, trust)
	mux := http.NewServeMux()
	mux.Handle("GET /static/", http.FileServerFS(files))
	mux.HandleFunc("GET /{$}", c.overview)
	mux.HandleFunc("GET /live", c.live)
	mux.HandleFunc("GET /search", c.search)
	mux.HandleFunc("GET /sandbox/{sandbox}", c.timeline)
	mux.HandleFunc("GET /sandbox/{sandbox}/{id}", c.decision)
	mux.HandleFunc("GET /requests/{id}", c.heldRequest)
	mux.HandleFunc("POST /requests/{id}", c.answer)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src 'self' data:; form-action 'self'; base-uri 'self'; frame-ancestors 'none'")
		w.Header().Set("Referrer-Policy", "no-referrer")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		if subtle.ConstantTimeCompare([]byte(r.URL.Path[:min(len(r.URL.Path), len(c.root))]), []byte(c.root)) != 1 {
			http.Error(w, "Open the whole address that `postern audit ui` printed.", http.StatusUnauthorized)
			return
		}
		http.StripPrefix("/"+token, mux).ServeHTTP(w, r)
	})
}

// A page is what every template gets.
type page[Content any] struct {
	Root, Title, Query string
	Status             status
	Content            Content
}

func render[Content any](c *console, w http.ResponseWriter, r *http.Request, name, title string, content Content) {
	var html bytes.Buffer
	if err := pages.ExecuteTemplate(&html, name, page[Content]{c.root, title, r.FormValue("q"), c.state.status(), content}); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	_, _ = html.WriteTo(w) // The browser may be gone.
}

func (c *console) fail(w http.ResponseWriter, r *http.Request, status int, message string) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	render(c, w, r, "failure", http.StatusText(status), message)
}

func (c *console) live(w http.ResponseWriter, r *http.Request) {
	render(c, w, r, "status", "", struct{}{})
}
