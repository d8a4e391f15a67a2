package registry

import (
	"context"
	"net/http"
)

// A Link is a gate's way to the gateway that asks it. A gate opens no connection itself.
type Link interface {
	// Serve judges, records and forwards a request of the gate's own, just as it
	// would the guest's. It fails if the answer broke off.
	Serve(http.ResponseWriter, *http.Request) error
	// ReadsDates reports whether any policy reads input.registry.published, and whether one that is enforced does.
	ReadsDates() (isRead, isNeeded bool)
	// Notice tells the operator.
	Notice(line string)
}

type linkKey struct{}

// WithLink returns a context for the requests that a gate checks. Without one,
// a gate refuses what needs a date that it has not seen.
func WithLink(ctx context.Context, link Link) context.Context {
	return context.WithValue(ctx, linkKey{}, link)
}

func linkFrom(ctx context.Context) Link {
	link, _ := ctx.Value(linkKey{}).(Link)
	return link
}
