//go:build linux

package server

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"postern/internal/server/template"
)

func (s *Server) templateRoutes() map[string]http.HandlerFunc {
	list := route(s, http.StatusOK, listTemplates)
	alias, tags, builds := route(s, http.StatusOK, findAlias), route(s, http.StatusOK, listTags), route(s, http.StatusOK, listBuilds)
	return map[string]http.HandlerFunc{
		"POST /v3/templates":                              route(s, http.StatusAccepted, s.registerBuild),
		"POST /v2/templates/{template}/builds/{build}":    route(s, http.StatusAccepted, s.startBuild),
		"GET /templates/{template}/builds/{build}/status": route(s, http.StatusOK, getBuildStatus),
		"GET /templates/{template}/files/{hash}":          route(s, http.StatusCreated, s.linkUpload),
		"PUT /templates/{template}/files/{hash}":          s.takeUpload,
		"GET /templates":                                  list,
		"GET /v2/templates":                               list,
		"GET /v2/templates/{template}":                    route(s, http.StatusOK, getTemplate),
		"POST /templates/tags":                            route(s, http.StatusCreated, addTags),
		"DELETE /templates/tags":                          route(s, http.StatusNoContent, removeTags),
		"DELETE /templates/{snapshot}":                    route(s, http.StatusNoContent, s.deleteTemplate),
		// As patterns, these three would overlap.
		"GET /templates/{template}/{part}": func(w http.ResponseWriter, r *http.Request) {
			switch {
			case r.PathValue("template") == "aliases":
				alias(w, r)
			case r.PathValue("part") == "tags":
				tags(w, r)
			case r.PathValue("part") == "builds":
				builds(w, r)
			default:
				fail(w, unsupported("GET "+r.URL.Path))
			}
		},
	}
}

var templateStatuses = map[template.Kind]int{
	template.Invalid: http.StatusBadRequest, template.NotFound: http.StatusNotFound,
	template.TooMany: http.StatusTooManyRequests, template.NoRoom: http.StatusInsufficientStorage,
}

// launchOf returns nil if name is no template of the key's.
func launchOf(who *caller, name string) (*template.Launch, error) {
	ref, err := template.ParseRef(name)
	if err == nil {
		_, err = who.templates.Find(ref.Name)
	}
	if err != nil || slices.Contains(who.Profiles, name) {
		return nil, nil //nolint:nilerr // It may name a profile.
	}
	return who.templates.Launch(ref)
}

// deleteTemplate also takes a snapshot, which E2B counts as one.
func (s *Server) deleteTemplate(c call, _ none) (none, error) {
	name := c.PathValue("snapshot")
	if _, err := c.who.templates.Find(name); err != nil {
		return s.deleteSnapshot(c, none{})
	}
	return none{}, c.who.templates.Delete(name)
}

type aliasView struct {
	Template string `json:"templateID"`
	Public   bool   `json:"public"`
}

// findAlias knows only what a sandbox can start from, since a harness that finds a name does not build it.
func findAlias(c call, _ none) (aliasView, error) {
	name := c.PathValue("part")
	if profile := c.who.profileNamed(name); profile != "" {
		return aliasView{Template: profile}, nil
	}
	name, tag, hasTag := strings.Cut(strings.ToLower(name), ":")
	t, err := c.who.templates.Find(name)
	if err == nil && (len(t.Tags) == 0 || hasTag && t.Tags[tag].Build == "") {
		err = problem{http.StatusNotFound, "the template has no such build that is ready"}
	}
	return aliasView{Template: t.ID}, err
}

// A buildView has the fields of each of E2B's shapes for a build.
type buildView struct {
	ID        string          `json:"buildID"`
	Status    template.Status `json:"status"`
	CreatedAt time.Time       `json:"createdAt"`
	UpdatedAt time.Time       `json:"updatedAt"`
	CPUs      int             `json:"cpuCount"`
	MemoryMB  int64           `json:"memoryMB"`
	DiskMB    int64           `json:"diskSizeMB"`
	Envd      string          `json:"envdVersion"`
	Tags      []string        `json:"tags"`
}

func viewBuild(t template.Template, b template.Build) buildView {
	return buildView{b.ID, b.Status, b.CreatedAt, cmp.Or(b.FinishedAt, b.CreatedAt), b.Size.CPUs, b.Size.MemoryBytes >> 20, b.Size.DiskBytes >> 20, envdVersion, t.TagsOf(b.ID)}
}

// A templateView shows its newest build. Postern does not count how often it was used.
type templateView struct {
	buildView
	Template      string          `json:"templateID"`
	Names         []string        `json:"names"`
	Aliases       []string        `json:"aliases"`
	CreatedAt     time.Time       `json:"createdAt"`
	BuildStatus   template.Status `json:"buildStatus"`
	BuildCount    int             `json:"buildCount"`
	DefaultBuild  *buildView      `json:"defaultBuild,omitempty"`
	Public        bool            `json:"public"`
	IsDefault     bool            `json:"isDefault"`
	SpawnCount    int             `json:"spawnCount"`
	CreatedBy     *string         `json:"createdBy"`
	LastSpawnedAt *time.Time      `json:"lastSpawnedAt"`
}

func viewTemplate(t template.Template) templateView {
	newest := t.Builds[len(t.Builds)-1]
	v := templateView{
		buildView: viewBuild(t, newest), Template: t.ID, Names: []string{t.Name}, Aliases: []string{t.Name},
		CreatedAt: t.CreatedAt, BuildStatus: newest.Status, BuildCount: len(t.Builds),
	}
	if b := t.Build(t.Tags[template.DefaultTag].Build); b != nil {
		v.DefaultBuild = new(viewBuild(t, *b))
	}
	return v
}

func getTemplate(c call, _ none) (templateView, error) {
	t, err := c.who.templates.Find(c.PathValue("template"))
	if err != nil {
		return templateView{}, err
	}
	return viewTemplate(t), nil
}

// newestFirst returns the page that the call asks for, of items that are in that order already.
func newestFirst[T any](c call, all []T, createdAt func(T) time.Time) []T {
	if last, err := strconv.ParseInt(c.FormValue("nextToken"), 10, 64); err == nil {
		all = slices.DeleteFunc(all, func(item T) bool { return createdAt(item).UnixNano() >= last })
	}
	limit, _ := strconv.Atoi(c.FormValue("limit"))
	limit = cmp.Or(max(limit, 0), pageSize)
	if len(all) > limit {
		all = all[:limit]
		c.w.Header().Set("X-Next-Token", strconv.FormatInt(createdAt(all[limit-1]).UnixNano(), 10))
	}
	return append([]T{}, all...)
}

func listTemplates(c call, _ none) ([]templateView, error) {
	var all []templateView
	for _, t := range c.who.templates.List() {
		all = append(all, viewTemplate(t))
	}
	return newestFirst(c, all, func(v templateView) time.Time { return v.CreatedAt }), nil
}

func listBuilds(c call, _ none) ([]buildView, error) {
	t, err := c.who.templates.Find(c.PathValue("template"))
	matches := func(parameter string, values ...string) bool {
		wanted := strings.Join(c.URL.Query()[parameter], ",")
		return wanted == "" || slices.ContainsFunc(strings.Split(wanted, ","), func(one string) bool { return slices.Contains(values, one) })
	}
	var all []buildView
	for _, b := range slices.Backward(t.Builds) {
		if v := viewBuild(t, b); matches("statuses", string(v.Status)) && matches("tags", v.Tags...) {
			all = append(all, v)
		}
	}
	return newestFirst(c, all, func(v buildView) time.Time { return v.CreatedAt }), err
}

type tagView struct {
	Tag       string    `json:"tag"`
	Build     string    `json:"buildID"`
	CreatedAt time.Time `json:"createdAt"`
}

func listTags(c call, _ none) ([]tagView, error) {
	t, err := c.who.templates.Find(c.PathValue("template"))
	all := []tagView{}
	for _, name := range slices.Sorted(maps.Keys(t.Tags)) {
		all = append(all, tagView{name, t.Tags[name].Build, t.Tags[name].CreatedAt})
	}
	return all, err
}

type addedTags struct {
	Build string   `json:"buildID"`
	Tags  []string `json:"tags"`
}

func addTags(c call, in struct {
	Target string
	Tags   []string
}) (added addedTags, err error) {
	ref, err := template.ParseRef(in.Target)
	if err != nil {
		return added, err
	}
	added.Build, added.Tags, err = c.who.templates.AddTags(ref, in.Tags)
	return added, err
}

func removeTags(c call, in struct {
	Name string
	Tags []string
}) (none, error) {
	return none{}, c.who.templates.RemoveTags(in.Name, in.Tags)
}
