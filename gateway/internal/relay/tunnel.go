package relay

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"

	"postern/audit"
	"postern/gateway/internal/netconn"
	"postern/gateway/internal/record"
	"postern/gateway/internal/upstream"
)

// Tunnel carries a permitted connection, whose bytes it reads through fromGuest, and records the result.
func (r *Relay) Tunnel(permit *record.Permit, guest net.Conn, fromGuest io.Reader) {
	result := &audit.Record{}
	failure := r.splice(permit, guest, fromGuest, result)
	if failure != nil {
		netconn.Reset(guest)
	}
	permit.Finish(result, upstream.Cause(failure))
}

func (r *Relay) splice(permit *record.Permit, guest net.Conn, fromGuest io.Reader, result *audit.Record) error {
	v := permit.Verdict()
	flow := v.Flow()
	route, err := v.Route()
	if err != nil {
		return err
	}
	origin, err := r.config.Network.Connect(flow.Context(), route)
	if err != nil {
		r.config.Recorder.Notice(fmt.Sprintf("failed %s: %v [%s]", v.Subject(), err, v.ID))
		return err
	}
	defer origin.Close()
	stop := context.AfterFunc(flow.Context(), func() {
		netconn.Reset(guest)
		netconn.Reset(origin)
	})
	defer stop()
	if finder := r.config.Detector.NewFinder(permit); finder != nil {
		fromGuest = io.TeeReader(fromGuest, finder)
	}
	out, in := r.newMeter(flow, flow.PassOut, fromGuest, -1), r.newMeter(flow, flow.PassIn, origin, -1)
	err = netconn.Splice(guest, origin, out, in)
	result.Address = origin.Address
	result.RequestSHA256 = out.finish(r.config.Recorder).digest
	result.ResponseSHA256 = in.finish(r.config.Recorder).digest
	return cmp.Or(context.Cause(flow.Context()), err)
}
