package router

import "net/http"

// A kind labels the metrics of a group of routes.
type kind string

const (
	createKind   kind = "create"
	listKind     kind = "list"
	sandboxKind  kind = "sandbox"
	templateKind kind = "template"
	agentKind    kind = "agent"
	portKind     kind = "port"
	otherKind    kind = "other"
)

// A way makes one try at a call. If its error is a refusal that may pass, it is tried again.
type way func(*call) (*http.Response, error)

// apiRoutes has every route of a server's API. A test in the server's package holds it to that.
func (rt *Router) apiRoutes() map[string]http.HandlerFunc {
	routes := map[string]http.HandlerFunc{}
	add := func(handler http.HandlerFunc, patterns ...string) {
		for _, pattern := range patterns {
			routes[pattern] = handler
		}
	}
	const e2b, own = " /sandboxes/{id}", " /postern/v1/sandboxes/{id}"
	add(rt.withKey(createKind, create), "POST /sandboxes", "POST /v2/sandboxes", "POST /postern/v1/sandboxes")
	add(rt.withKey(listKind, listSandboxes), "GET /sandboxes", "GET /v2/sandboxes")
	add(rt.withKey(listKind, listAllSnapshots), "GET /postern/v1/snapshots")
	add(rt.withKey(listKind, listStored), "GET /snapshots", "GET /templates", "GET /v2/templates")
	add(rt.withKey(sandboxKind, toSandbox),
		"GET"+e2b, "DELETE"+e2b, "POST"+e2b+"/connect", "POST /v2/sandboxes/{id}/connect", "POST"+e2b+"/resume", "POST"+e2b+"/timeout",
		"POST"+e2b+"/pause", "GET"+e2b+"/metrics", "PUT"+e2b+"/network", "POST"+e2b+"/fork", "POST"+e2b+"/snapshots",
		"GET"+own+"/policy", "PUT"+own+"/policy", "PUT"+own+"/phase", "GET"+own+"/grants", "PUT"+own+"/grants/{request}",
		"POST"+own+"/fork", "POST"+own+"/snapshot", "POST"+own+"/protect")
	add(rt.withKey(sandboxKind, toLog), "GET"+own+"/audit", "GET"+own+"/outcome", "GET"+own+"/result", "POST"+own+"/report")
	add(rt.withKey(sandboxKind, refuseToPublish), "POST"+own+"/ports")
	add(rt.withKey(templateKind, toBuilder),
		"POST /v3/templates", "POST /v2/templates/{template}/builds/{build}", "GET /templates/{template}/builds/{build}/status",
		"GET /templates/{template}/files/{hash}", "GET /v2/templates/{template}", "GET /templates/{template}/{part}",
		"POST /templates/tags", "DELETE /templates/tags", "DELETE /templates/{snapshot}", "DELETE /postern/v1/snapshots/{snapshot}")
	add(rt.withoutKey(templateKind, toUpload), "PUT /templates/{template}/files/{hash}")
	add(rt.withoutKey(otherKind, toAnyServer), "GET /postern/v1/openapi.yaml")
	return routes
}

// agentRoutes are a sandbox's commands and files.
func (rt *Router) agentRoutes() map[string]http.HandlerFunc {
	routes := map[string]http.HandlerFunc{}
	for _, pattern := range []string{"GET /health", "GET /files", "POST /files", "GET /folders", "POST /folders", "POST /process.Process/", "POST /filesystem.Filesystem/"} {
		routes[pattern] = rt.withoutKey(agentKind, toGuest)
	}
	return routes
}

func refuseToPublish(*call) (*http.Response, error) {
	return nil, problem{http.StatusNotImplemented, "publishing a port is not supported through a router, since it opens on the loopback of the sandbox's server: " +
		"use the name PORT-ID.DOMAIN for HTTP and WebSocket, or call that server from its own host"}
}

func toAnyServer(c *call) (*http.Response, error) { return c.inTurn(c.rt.servers.byRoom(c.key)) }
