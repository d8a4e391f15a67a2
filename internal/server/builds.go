//go:build linux

package server

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"postern/internal/config"
	"postern/internal/machine"
	"postern/internal/machine/image"
	"postern/internal/machine/image/oci"
	"postern/internal/sandbox"
	"postern/internal/server/template"
)

const (
	defaultMaxBuilds    = 4
	defaultMaxTemplates = 1000
	defaultTemplateDisk = 100 << 30

	builtFolder = "built"
	// e2bImage is the SDKs' default. Here it stands for the profile's own.
	e2bImage   = "e2bdev/base"
	uploadLife = time.Hour
)

// builds is what all keys' templates share.
type builds struct {
	// life ends when the server stops.
	life  context.Context
	turns chan struct{}
	// uploadKey signs the addresses of uploads, which the SDKs call with no API key.
	uploadKey string
}

func (s *Server) openTemplates(ctx context.Context) error {
	for name, p := range s.profiles {
		if builder := p.Options().Serve.BuildProfile; builder != "" && s.profiles[builder] == nil {
			return fmt.Errorf("profile %s: its build profile %.64q does not exist: add it under `profiles`", name, builder)
		}
	}
	s.builds = builds{ctx, make(chan struct{}, cmp.Or(s.settings.MaxBuilds, defaultMaxBuilds)), rand.Text()}
	limits := template.Limits{Templates: cmp.Or(s.settings.MaxTemplates, defaultMaxTemplates), DiskBytes: cmp.Or(s.settings.TemplateDisk, defaultTemplateDisk)}
	limits.Builds = cap(s.builds.turns)
	for _, who := range s.keys {
		who.templates = template.Open(s.store.path(builtFolder, who.name), limits, s.notifier.Always)
	}
	return nil
}

// defaultProfile is the one that a template from an image runs under.
func (c *caller) defaultProfile() string {
	if slices.Contains(c.Profiles, config.BaseProfile) {
		return config.BaseProfile
	}
	return c.Profiles[0]
}

// profileNamed returns "" unless the key has such a profile.
func (c *caller) profileNamed(name string) string {
	if at := slices.IndexFunc(c.Profiles, func(profile string) bool { return strings.EqualFold(profile, name) }); at >= 0 {
		return c.Profiles[at]
	}
	return ""
}

type registered struct {
	Template string   `json:"templateID"`
	Build    string   `json:"buildID"`
	Public   bool     `json:"public"`
	Names    []string `json:"names"`
	Aliases  []string `json:"aliases"`
	Tags     []string `json:"tags"`
}

func (s *Server) registerBuild(c call, in struct {
	Name, Alias                       string
	Tags                              []string
	CPUCount, MemoryMB, MinFreeDiskMB uint32
}) (registered, error) {
	ref, err := template.ParseRef(cmp.Or(in.Name, in.Alias))
	if err != nil {
		return registered{}, err
	}
	const leastMemoryMB = 128
	if in.MemoryMB != 0 && in.MemoryMB < leastMemoryMB {
		return registered{}, problem{http.StatusBadRequest, "a template needs at least 128 MiB of memory"}
	}
	if c.who.profileNamed(ref.Name) != "" || s.isSnapshotName(c.who, ref.Name) {
		return registered{}, problem{http.StatusBadRequest, ref.Name + " is a profile or a snapshot: give the template another name"}
	}
	size := sandbox.Size{CPUs: int(in.CPUCount), MemoryBytes: int64(in.MemoryMB) << 20, DiskBytes: int64(in.MinFreeDiskMB) << 20}
	t, b, err := c.who.templates.Register(ref, in.Tags, size)
	return registered{t.ID, b.ID, false, []string{t.Name}, []string{t.Name}, b.Tags}, err
}

func (s *Server) startBuild(c call, recipe template.Recipe) (none, error) {
	order := template.Order{Recipe: recipe, Sandbox: s.newID(), Caller: recorded(c.who.name), Timeout: s.settings.BuildTimeout, Turns: s.builds.turns}
	err := s.fetchOrigin(c.Context(), c.who, recipe.FromTemplate)
	if err == nil {
		err = s.completeOrder(c.who, &order)
	}
	if err == nil && s.draining.Load() {
		err = errDraining
	}
	if err != nil {
		c.who.templates.Refuse(c.PathValue("template"), c.PathValue("build"), err)
		return none{}, err
	}
	work, err := c.who.templates.Start(s.builds.life, c.PathValue("template"), c.PathValue("build"), order)
	if err == nil {
		s.work.Go(s.thenShare(c.who, c.PathValue("build"), work))
	}
	return none{}, err
}

// completeOrder picks the base, the profile that the template runs under, and the one that builds it.
func (s *Server) completeOrder(who *caller, order *template.Order) (err error) {
	recipe := order.Recipe
	if err := recipe.Check(); err != nil {
		return err
	}
	order.Profile = cmp.Or(who.profileNamed(recipe.FromTemplate), who.defaultProfile())
	if recipe.FromTemplate != "" && who.profileNamed(recipe.FromTemplate) == "" {
		ref, err := template.ParseRef(recipe.FromTemplate)
		if err != nil {
			return err
		}
		order.Base.Parent, err = who.templates.Parent(ref)
		if err != nil {
			return err
		}
		order.Profile = order.Base.Parent.Profile
	}
	p, err := s.profileFor(who, order.Profile)
	if err != nil {
		return err
	}
	options := p.Options()
	builder := s.profiles[cmp.Or(options.Serve.BuildProfile, p.name)]
	if options.Machine.VMM == machine.None || builder.Options().Machine.VMM == machine.None {
		return unsupported("building a template with --vmm none, which has no disk,")
	}
	order.Largest, order.Builder, order.BuilderName, order.Registries = p.Size(), builder.Profile, builder.name, options.Serve.ImageRegistries
	switch {
	case order.Base.Parent != nil:
	case recipe.FromImage == "" || strings.TrimSuffix(recipe.FromImage, ":latest") == e2bImage:
		own, err := image.Find(options.Machine.Image)
		order.Base.Image = &own
		return err
	default:
		order.Base.Pull = &oci.Request{Ref: recipe.FromImage}
		if login := recipe.FromImageRegistry; login != nil {
			order.Base.Pull.Username, order.Base.Pull.Password = login.Username, login.Password
		}
		if err := order.Base.Pull.Check(order.Registries); err != nil {
			return problem{http.StatusForbidden, err.Error()}
		}
	}
	return nil
}

type buildFailure struct {
	Message string `json:"message"`
	Step    string `json:"step,omitempty"`
}

type buildStatus struct {
	Template string           `json:"templateID"`
	Build    string           `json:"buildID"`
	Status   template.Status  `json:"status"`
	Logs     []string         `json:"logs"`
	Entries  []template.Entry `json:"logEntries"`
	Reason   *buildFailure    `json:"reason,omitempty"`
}

func getBuildStatus(c call, _ none) (buildStatus, error) {
	b, entries, err := c.who.templates.Progress(c.PathValue("template"), c.PathValue("build"))
	offset, _ := strconv.Atoi(c.FormValue("logsOffset"))
	entries = entries[min(max(offset, 0), len(entries)):]
	status := buildStatus{Template: c.PathValue("template"), Build: b.ID, Status: b.Status, Logs: []string{}, Entries: []template.Entry{}}
	for _, entry := range entries[:min(len(entries), pageSize)] {
		status.Logs, status.Entries = append(status.Logs, entry.Message), append(status.Entries, entry)
	}
	if _, isUnshared := c.who.shared.building.Load(b.ID); isUnshared && b.Status == template.Ready {
		// A caller who hears that it is ready may start it on any server.
		status.Status = template.Building
	}
	if b.Status == template.Failed {
		status.Reason = &buildFailure{b.Failure, b.FailedStep}
	}
	return status, err
}

type uploadLink struct {
	Present bool   `json:"present"`
	URL     string `json:"url"`
}

func (s *Server) signUpload(key, hash, expires string) string {
	mac := hmac.New(sha256.New, []byte(s.builds.uploadKey))
	fmt.Fprintf(mac, "%q %q %q", key, hash, expires)
	return fmt.Sprintf("%x", mac.Sum(nil))
}

func (s *Server) linkUpload(c call, _ none) (uploadLink, error) {
	if _, err := c.who.templates.Find(c.PathValue("template")); err != nil {
		return uploadLink{}, err
	}
	hash, expires := c.PathValue("hash"), fmt.Sprint(time.Now().Add(uploadLife).Unix())
	query := url.Values{"server": {s.name}, "key": {c.who.name}, "expires": {expires}, "signature": {s.signUpload(c.who.name, hash, expires)}}
	link := url.URL{Scheme: "http", Host: c.Host, Path: c.URL.Path, RawQuery: query.Encode()}
	if c.TLS != nil || c.Header.Get("X-Forwarded-Proto") == "https" {
		link.Scheme = "https"
	}
	present, err := c.who.templates.HasUpload(hash)
	return uploadLink{present, link.String()}, err
}

func (s *Server) takeUpload(w http.ResponseWriter, r *http.Request) {
	query, hash := r.URL.Query(), r.PathValue("hash")
	expires, _ := strconv.ParseInt(query.Get("expires"), 10, 64)
	isSigned := hmac.Equal([]byte(query.Get("signature")), []byte(s.signUpload(query.Get("key"), hash, query.Get("expires"))))
	for _, who := range s.keys {
		if who.name == query.Get("key") && isSigned && time.Now().Unix() < expires {
			_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(uploadLife)) // Each kind of connection has one.
			if err := who.templates.Upload(r.Context(), hash, s.hostDisk().Guard("an upload", r.Body)); err != nil {
				fail(w, err)
			}
			return
		}
	}
	fail(w, problem{http.StatusForbidden, "this address is not signed, or has expired: ask for a new one"})
}
