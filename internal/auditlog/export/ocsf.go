package export

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"

	"postern/audit"
	"postern/internal/auditlog"
)

// The classes of the Open Cybersecurity Schema Framework that records map to.
const (
	ocsfVersion = "1.3.0"

	baseEvent        = 0
	detectionFinding = 2004
	networkActivity  = 4001
	httpActivity     = 4002
	dnsActivity      = 4003

	other = 99

	informational = 1
	low           = 2
	high          = 4
)

// httpActivities is in the order of their ids, from 1.
var httpActivities = []string{"CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "POST", "PUT", "TRACE"}

type event struct {
	Class    int    `json:"class_uid"`
	Category int    `json:"category_uid"`
	Activity int    `json:"activity_id"`
	Type     int    `json:"type_uid"`
	Time     int64  `json:"time"`
	Severity int    `json:"severity_id"`
	Message  string `json:"message"`
	Metadata struct {
		Version string `json:"version"`
		Product struct {
			Name   string `json:"name"`
			Vendor string `json:"vendor_name"`
		} `json:"product"`
		UID         string   `json:"uid"`
		Correlation string   `json:"correlation_uid,omitempty"`
		Profiles    []string `json:"profiles,omitempty"`
	} `json:"metadata"`
	Action      int      `json:"action_id,omitempty"`
	Source      endpoint `json:"src_endpoint,omitzero"`
	Destination endpoint `json:"dst_endpoint,omitzero"`
	Request     struct {
		Method string `json:"http_method,omitempty"`
		URL    struct {
			Scheme   string `json:"scheme"`
			Hostname string `json:"hostname"`
			Port     uint16 `json:"port"`
			Path     string `json:"path"`
		} `json:"url"`
	} `json:"http_request,omitzero"`
	Query struct {
		Hostname string `json:"hostname"`
		Type     string `json:"type"`
	} `json:"query,omitzero"`
	Traffic struct {
		In  int64 `json:"bytes_in"`
		Out int64 `json:"bytes_out"`
	} `json:"traffic,omitzero"`
	Finding struct {
		UID   string `json:"uid"`
		Title string `json:"title"`
	} `json:"finding_info,omitzero"`
	Raw string `json:"raw_data"`
}

type endpoint struct {
	UID      string `json:"uid,omitempty"`
	Hostname string `json:"hostname,omitempty"`
	IP       string `json:"ip,omitempty"`
	Port     uint16 `json:"port,omitempty"`
}

// OCSF returns a record as one event, which holds its stored line as raw_data.
func OCSF(r *audit.Record, line []byte) ([]byte, error) {
	word, text := auditlog.Describe(r)
	e := event{Class: baseEvent, Activity: other, Time: r.Time.UnixMilli(), Severity: informational, Message: word + " " + text, Raw: string(line)}
	e.Metadata.Version = ocsfVersion
	e.Metadata.Product.Name = "Postern"
	e.Metadata.Product.Vendor = "Postern"
	e.Metadata.UID = fmt.Sprintf("%s-%d", r.Sandbox, r.Seq)
	e.Metadata.Correlation = r.ID
	const create, query, open, closed, refuse, traffic = 1, 1, 1, 2, 5, 6
	target := r.Target()
	switch r.Kind {
	case audit.KindAlert:
		e.Class = detectionFinding
		e.Activity = create
		e.Severity = high
		e.Finding.UID = e.Metadata.UID
		e.Finding.Title = r.Alert
	case audit.KindDNS:
		e.Class = dnsActivity
		e.Activity = query
		e.Query.Hostname = target.Host
		e.Query.Type = target.Type
	case audit.KindHTTP:
		e.Class = httpActivity
		if known := slices.Index(httpActivities, target.Method); known >= 0 {
			e.Activity = known + 1
			e.Request.Method = target.Method
		}
		e.Request.URL.Scheme = target.Scheme
		e.Request.URL.Hostname = target.Host
		e.Request.URL.Port = target.Port
		e.Request.URL.Path = target.RawPath
	case audit.KindTCP, audit.KindPacket:
		e.Class = networkActivity
		e.Activity = refuse
		if r.Decision == audit.Allow {
			e.Activity = open
		}
	case audit.KindResult:
		e.Class = networkActivity
		e.Activity = traffic
		e.Traffic.In = r.BytesIn
		e.Traffic.Out = r.BytesOut
		// A WebSocket message has no status either, and its connection stays open.
		isMessage := r.RequestSHA256 != "" && r.Error == ""
		if r.Status == 0 && !isMessage {
			e.Activity = closed
		}
	}
	e.Category = e.Class / 1000
	e.Type = e.Class*100 + e.Activity
	if e.Class >= networkActivity {
		e.addNetwork(r, target)
	}
	return json.Marshal(e)
}

func (e *event) addNetwork(r *audit.Record, target audit.Target) {
	e.Source = endpoint{UID: r.Sandbox}
	e.Destination = endpoint{Hostname: target.Host, Port: target.Port}
	if address, err := netip.ParseAddrPort(r.Address + r.Destination); err == nil {
		e.Destination = endpoint{IP: address.Addr().String(), Port: address.Port()}
	} else if address, err := netip.ParseAddr(r.Destination); err == nil {
		e.Destination = endpoint{IP: address.String()}
	} else if target.Host == "" {
		e.Destination = endpoint{UID: "unknown"}
	}
	const allowed, denied = 1, 2
	e.Metadata.Profiles = []string{"security_control"}
	e.Action = allowed
	if r.Decision == audit.Deny || r.Kind == audit.KindPacket {
		e.Action = denied
		e.Severity = low
	}
}
