package console

import (
	"net/http"
	"strings"

	"postern/gateway"
	"postern/internal/sandbox/control"
)

// heldRequest is the only page that approves one. It is about that request alone, whatever arrives later.
func (c *console) heldRequest(w http.ResponseWriter, r *http.Request) {
	request, err := control.Find(r.Context(), r.PathValue("id"))
	if err != nil || request.Held == nil {
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		w.WriteHeader(http.StatusNotFound)
		request = gateway.AccessRequest{ID: r.PathValue("id")}
	}
	render(c, w, r, "held", "Request "+request.ID, request)
}

func (c *console) answer(w http.ResponseWriter, r *http.Request) {
	grant := gateway.Grant{
		Who: control.Operator() + " in the console", Reason: r.FormValue("reason"),
		Path: strings.TrimSpace(r.FormValue("path")), Once: r.FormValue("once") != "",
	}
	if r.FormValue("answer") == "read" {
		grant.Methods = []string{http.MethodGet, http.MethodHead}
	}
	isApproved := grant.Methods != nil || r.FormValue("answer") == "approve"
	if _, err := control.Answer(r.Context(), r.PathValue("id"), isApproved, grant); err != nil {
		c.fail(w, r, http.StatusConflict, err.Error())
		return
	}
	http.Redirect(w, r, c.root, http.StatusSeeOther)
}
