// Package packaging tests what the Helm chart renders. test/cluster installs it.
package packaging

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"postern/audit"
	"postern/gateway"
	"postern/internal/config"
	"postern/policy"
	"postern/test/fixture"
	"postern/test/want"
)

const (
	least      = "--values=testdata/least.yaml"
	everything = "--values=testdata/everything.yaml"
)

// An object has the fields of Kubernetes' objects that these tests read.
type object struct {
	Kind     string
	Metadata struct{ Name string }
	Data     map[string]string
	Spec     struct {
		Replicas *int
		Template struct{ Spec pod }
		Ingress  []struct{ From []peer }
		Egress   []struct{ To []peer }
	}
}

type pod struct {
	Grace      int `yaml:"terminationGracePeriodSeconds"`
	Containers []struct {
		Args     []string
		Env      []struct{ Name string }
		Security struct {
			Privileged   bool
			Capabilities struct{ Add, Drop []string }
		} `yaml:"securityContext"`
		Resources struct{ Limits map[string]string }
	}
	Volumes []struct{ Name string }
}

type peer struct {
	Block struct {
		CIDR   netip.Prefix
		Except []netip.Prefix
	} `yaml:"ipBlock"`
}

func helm(t *testing.T, arguments ...string) ([]byte, error) {
	if _, err := exec.LookPath("helm"); err != nil {
		t.Skip("helm is not installed: `make test-cluster` installs it, and runs this test")
	}
	return exec.Command("helm", append([]string{"template", "p", "chart"}, arguments...)...).CombinedOutput()
}

// render returns the objects by KIND/NAME.
func render(t *testing.T, arguments ...string) map[string]object {
	t.Helper()
	output, err := helm(t, arguments...)
	if err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	objects := map[string]object{}
	for documents := yaml.NewDecoder(bytes.NewReader(output)); ; {
		var o object
		err := documents.Decode(&o)
		if errors.Is(err, io.EOF) {
			return objects
		}
		want.NoError(t, err)
		objects[o.Kind+"/"+o.Metadata.Name] = o
	}
}

func TestTheChartSaysWhichValuesNeedAChange(t *testing.T) {
	for arguments, hints := range map[string][]string{
		"": {"image.repository:", "store:", "secrets.fleet:", "secrets.store:", "secrets.variables:",
			"cluster.podRanges:", "cluster.serviceRanges:", "cluster.apiServer:", "server.kvmResource:"},
		least + " --set=server.replica=2":                     {"'replica' not allowed"},
		least + " --set=store=file:///srv/store":              {"/store", "s3://"},
		least + " --set=cluster.apiServer={api.example}":      {"/cluster/apiServer/0"},
		least + " --set=policy.bundle.url=https://a.example/": {"a bundle must be signed"},
		least + " --set=config.max_sandboxes=3":               {"config.max_sandboxes: the chart sets this, from server.maxSandboxes"},
		least + " --set=image.repository=a.example/postern:1": {"leave the tag out"},
		least + " --set=cluster.domain=cluster.local.":        {"/cluster/domain"},
		least + " --set=watch.webhook=https://a.example/":     {"each post is signed"},
		least + " --set=watch.webhookKeySecret=key":           {"each post is signed"},
		least + " --set=router.service.type=LoadBalancer":     {"networkPolicy.callers:"},
	} {
		output, err := helm(t, strings.Fields(arguments)...)
		want.Error(t, err)
		want.Has(t, string(output), hints...)
	}
	render(t, least, "--set=secrets.store=,serviceAccount.hasRole=true,image.repository=a.example:5000/postern")
	render(t, least, "--set=router.service.type=LoadBalancer,networkPolicy.enabled=false")
}

func TestAStoreThatTheNetworkPolicyWouldCutOffNeedsARule(t *testing.T) {
	const at = "--set=store=s3://postern?region=eu&endpoint=http://"
	for _, host := range []string{"minio:9000", "minio.data.svc", "minio.data.svc.cluster.local:9000", "10.1.2.3", "172.31.0.1/"} {
		output, err := helm(t, least, at+host)
		want.Error(t, err)
		want.Has(t, string(output), "networkPolicy.storeEgress:")
	}
	render(t, least, at+"172.32.0.1")
	render(t, least, at+"10.svc.example")
	render(t, everything, at+"minio")
	render(t, least, at+"minio", "--set=networkPolicy.enabled=false")
}

func TestOnlyServersHavePrivileges(t *testing.T) {
	objects := render(t, least)
	for name, added := range map[string]int{"StatefulSet/p-server": 9, "Deployment/p-router": 0, "Deployment/p-watch": 0} {
		security := objects[name].Spec.Template.Spec.Containers[0].Security
		want.Equal(t, security.Privileged, false)
		want.Equal(t, security.Capabilities.Drop, []string{"ALL"})
		want.Equal(t, len(security.Capabilities.Add), added)
	}
	asked := render(t, least, "--set=server.privileged=true")["StatefulSet/p-server"]
	want.Equal(t, asked.Spec.Template.Spec.Containers[0].Security.Privileged, true)
}

func TestAServerGetsItsDevicesFromAPluginIfThereIsOne(t *testing.T) {
	for values, hasPlugin := range map[string]bool{least: false, everything: true} {
		server := render(t, values)["StatefulSet/p-server"].Spec.Template.Spec
		limits := server.Containers[0].Resources.Limits
		want.Equal(t, limits["devices.example/kvm"]+" "+limits["memory"], "1 28Gi")
		want.Equal(t, limits["devices.example/tun"] == "1", hasPlugin)
		want.Equal(t, slices.Contains(server.Volumes, struct{ Name string }{"tun"}), !hasPlugin)
	}
}

func TestAMonitorWithThePublicKeyLacksTheFleets(t *testing.T) {
	for values, hasKey := range map[string]bool{least: true, everything: false} {
		variables := render(t, values)["Deployment/p-watch"].Spec.Template.Spec.Containers[0].Env
		want.Equal(t, slices.Contains(variables, struct{ Name string }{"POSTERN_FLEET_KEY"}), hasKey)
	}
}

func TestAServerHasTimeToDrainAndAnAutoscalerOwnsTheirNumber(t *testing.T) {
	fixed := render(t, least, "--set=server.drainSeconds=900")["StatefulSet/p-server"].Spec
	want.Equal(t, slices.Contains(fixed.Template.Spec.Containers[0].Args, "--drain=900s"), true)
	want.Equal(t, fixed.Template.Spec.Grace, 1500)
	want.Equal(t, *fixed.Replicas, 3)
	scaled := render(t, everything)
	want.Equal(t, scaled["StatefulSet/p-server"].Spec.Replicas, nil)
	want.Equal(t, scaled["HorizontalPodAutoscaler/p-server"].Kind, "HorizontalPodAutoscaler")
}

// The cluster of everything.yaml has these addresses, and the others lie just beside them.
var (
	ofTheCluster = strings.Fields("12.1.0.0 12.1.255.255 2600:1::ffff 12.2.15.255 12.3.0.1 2600:3::1 12.4.0.9")
	outside      = strings.Fields("12.0.255.255 2600:1:0:1:: 12.2.16.0 12.3.0.2 2600:3::2")
)

func TestTheNetworkPolicyLeavesOutTheCluster(t *testing.T) {
	objects := render(t, everything)
	for _, part := range []string{"server", "router", "watch"} {
		for _, text := range slices.Concat(ofTheCluster, outside, []string{"169.254.169.254", "10.0.0.1"}) {
			address := netip.MustParseAddr(text)
			holds := func(p netip.Prefix) bool { return p.Contains(address) }
			allowed := false
			for _, rule := range objects["NetworkPolicy/p-"+part].Spec.Egress {
				allowed = allowed || slices.ContainsFunc(rule.To, func(p peer) bool { return holds(p.Block.CIDR) && !slices.ContainsFunc(p.Block.Except, holds) })
			}
			if allowed != slices.Contains(outside, text) {
				t.Errorf("%s may reach %s: %v", part, text, allowed)
			}
		}
	}
	want.Equal(t, len(objects["NetworkPolicy/p-router"].Spec.Ingress[0].From), 2)
	want.Equal(t, render(t, least, "--set-json=networkPolicy.callers=[]")["NetworkPolicy/p-router"].Spec.Ingress, nil)
}

func TestNoProfileReachesTheCluster(t *testing.T) {
	options := config.Options{File: fixture.File(t, "serve.yaml", render(t, everything)["ConfigMap/p-server"].Data["serve.yaml"])}
	want.NoError(t, options.ReadFile(pflag.NewFlagSet("", pflag.ContinueOnError)))
	for _, network := range []config.Network{options.Network, options.Serve.Profiles["research"].Network} {
		probe := newProbe(t, network)
		for _, address := range append([]string{"12.5.0.1"}, ofTheCluster...) {
			want.Equal(t, probe.dialled("a.example", address), "")
		}
		for _, name := range []string{"kubernetes.default.svc", "db.team.svc.cluster.local"} {
			want.Equal(t, probe.dialled(name, outside[0]), "")
		}
		for _, address := range outside {
			want.Equal(t, probe.dialled("b.example", address), net.JoinHostPort(address, "80"))
		}
	}
}

// A probe asks gateways whose policy allows everything. Their dialer only notes the address, and sends nothing.
type probe struct {
	t        *testing.T
	config   gateway.Config
	resolver *fixture.Resolver
}

func newProbe(t *testing.T, network config.Network) probe {
	rules := fixture.File(t, "all.rego", "package postern.http\nallow := true\n")
	p := probe{t: t, resolver: fixture.NewResolver(t)}
	p.config.Policy = fixture.Must(policy.Load(t.Context(), policy.Sources{Paths: []string{rules}}))
	p.config.Log = noLog{}
	p.config.Upstream = fixture.Must(network.Upstream())
	p.config.Upstream.Resolver = p.resolver.Addr
	return p
}

// dialled returns where a new gateway would connect for a host with that address, or "" if it refuses.
func (p probe) dialled(host, address string) string {
	p.resolver.Set(host, address)
	dials := make(chan string, 8)
	p.config.Upstream.Dial = func(_ context.Context, _, address string) (net.Conn, error) {
		dials <- address
		return nil, errors.New("this dialer only records")
	}
	g := fixture.Must(gateway.New(p.config))
	defer g.Close()
	listener := fixture.Must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	go func() { _ = g.ServeProxy(listener) }()
	client := http.Client{Transport: &http.Transport{Proxy: http.ProxyURL(&url.URL{Scheme: "http", Host: listener.Addr().String()})}}
	response, err := client.Get("http://" + host)
	want.NoError(p.t, err)
	defer response.Body.Close()
	if len(dials) > 0 {
		return <-dials
	}
	want.Has(p.t, string(fixture.Must(io.ReadAll(response.Body))), "is an internal")
	return ""
}

type noLog struct{ gateway.Log }

func (noLog) Write(*audit.Record) error        { return nil }
func (noLog) StorePolicy(string, []byte) error { return nil }
func (noLog) Size() int64                      { return 0 }
