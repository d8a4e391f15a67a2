package config

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"postern/dns/hostname"
	"postern/gateway"
	"postern/gateway/registry"
	"postern/internal/machine/image/oci"
	"postern/internal/preset"
)

// A Command takes some of the settings.
type Command uint8

// The commands.
const (
	ForRun Command = 1 << iota
	ForProxy
	ForServe
	ForBuild

	forGuests   = ForRun | ForServe
	forMachines = forGuests | ForBuild
	forAll      = ForRun | ForProxy | ForServe | ForBuild
)

// A setting is a flag, and the config key of the same name.
type setting struct {
	name  string
	of    Command
	value pflag.Value
	// usage names the argument in backquotes. A setting with none is a switch.
	usage string
}

// isPath reports whether a config file's value is relative to that file.
func (s setting) isPath() bool {
	return strings.Contains(s.usage, "`PATH`") || strings.Contains(s.usage, "`FILE`") || strings.Contains(s.usage, "`DIR`")
}

type group struct {
	title    string
	settings []setting
}

func (o *Options) groups() []group {
	p, n, a, l, m, t := &o.Policy, &o.Network, &o.Audit, &o.Alarm, &o.Machine, &o.Task
	return []group{
		{"Policy", []setting{
			{"agent", forGuests, one(&o.Agent, preset.Load), AgentUsage()},
			{"allow", forAll, many(&p.Allow, hostname.ParsePattern), "allow HTTP(S) to `HOST[:PORT]`; *.HOST means its subdomains"},
			{"allow-tcp", forAll, many(&p.AllowTCP, parseTunnel), "allow an opaque tunnel to `HOST:PORT`"},
			{"registry", forAll, many(&p.Registries, registry.ParseSpec), "allow downloads only from `KIND[=URL]`: npm, pypi, go, cargo, maven, apt or oci"},
			{"lock", forAll, many(&p.Locks, parseText), "narrow registries to the packages in the lockfile `FILE`"},
			{"min-age", forAll, one(&p.MinAge, parseAge), "hide and refuse package versions younger than `DURATION`, such as 7d"},
			{"as-of", forAll, one(&p.AsOf, parseDate), "hide and refuse package versions published after `DATE` began in UTC, or after a time"},
			{"policy", forAll, many(&p.Paths, parseText), "ask the Rego file, folder or OPA bundle at `PATH`"},
			{"data", forAll, many(&p.Data, parseText), "give the policy the JSON or YAML in `FILE`"},
			{"guardrail", forAll, many(&p.Guardrails, parseText), "ask the policy at `PATH` too, which nothing overrides"},
			{"shadow", forAll, many(&p.Shadow, parseText), "ask the policy at `PATH` in the place of --policy too, and only record where it differs"},
			{"mode", forAll, one(&p.Mode, parseChoice(Enforce, Observe)), "`MODE` enforce (default), or observe: let through what policy would refuse"},
			{"phase", ForServe, one(&p.Phase, parseChoice("task", "setup")), "start sandboxes in the `PHASE` task (default), or setup until their caller moves on"},
			{"watch", forAll, one(&p.Watch, strconv.ParseBool), "load the policy again when its files change, as SIGHUP does"},
			{"bundle-url", forAll, one(&p.BundleURL, parseURLText), "poll a signed OPA bundle at `URL`"},
			{"bundle-key", forAll, one(&p.BundleKey, parseText), "the public key in `FILE` must have signed each bundle"},
			{"bundle-poll", forAll, one(&p.BundlePoll, parseDuration), "poll once in each `DURATION` (default 30s)"},
			{"bundle-only-newer", forAll, one(&p.BundleOnlyNewer, strconv.ParseBool), "refuse a signed bundle whose revision is older than one that was taken before"},
		}},
		{"Held requests", []setting{
			{"ask-timeout", forAll, one(&p.AskTimeout, parseDuration), "refuse a request that a rule asks about after `DURATION` with no answer (default 5m)"},
			{"approver", forAll, one(&p.Approver, parseURLText), "ask the program at `URL` about each one: https, or http on loopback"},
			{"approver-key", forAll, one(&p.ApproverKey, parseText), "sign those calls with the secret in `FILE`"},
		}},
		{"Credentials and network", []setting{
			{"secret", forAll, many(&o.Credentials.Secrets, parseSecret), "for `NAME@HOST`, the guest's $NAME is a placeholder, and HOST gets this host's"},
			{"service", forAll, many(&n.Services, gateway.ParseService), "open the internal service `HOST:PORT[=IP:PORT]`; policy must still allow it"},
			{"resolver", forAll, one(&n.Resolver, parseResolver), "look names up at `IP:PORT`"},
			{"upstream-ca", forAll, many(&n.CAs, parseText), "also trust origins that the CA in `FILE` signed"},
			{"upstream-proxy", forAll, one(&n.Proxy, parseProxy), "reach the outside through the proxy at `URL`"},
			{"upstream-proxy-resolves", forAll, one(&n.ProxyResolves, strconv.ParseBool), "send it names; it must then keep internal addresses out of reach"},
		}},
		{"Task", []setting{
			{"workspace", ForRun, one(&t.Workspace, parseText), "copy `DIR` in, and start there"},
			{"out", ForRun, one(&t.Out, parseText), "bring the workspace back to `DIR`"},
			{"exclude", ForRun, many(&t.Exclude, parseText), "leave out files that match `GLOB`, read as in .gitignore"},
			{"out-limit", ForRun, one(&t.OutLimit, ParseSize), "bring back at most `SIZE` (default 2G)"},
			{"history", ForRun, one(&t.History, parseText), "keep the history of --agent in `DIR`, from one run to the next"},
			{"setup", ForRun, one(&t.Setup, parseText), "run the shell `COMMAND` first, in the phase \"setup\""},
			{"env", forGuests, many(&t.Env, parseVariable), "set `NAME[=VALUE]` in the guest; with no value, to this host's"},
			{"user", forGuests, one(&t.User, parseText), "run as the guest's `USER[:GROUP]` (default root)"},
			{"tty", ForRun, one(&t.Terminal, strconv.ParseBool), "give the command a terminal"},
			{"timeout", forGuests, one(&t.Timeout, parseDuration), "stop the task after `DURATION`; for a server, the longest that a caller may set"},
			{"publish", ForRun, many(&t.Publish, parsePort), "open the guest's port on this host's loopback: `[HOST_PORT:]PORT`"},
			{"save-image", ForRun, one(&t.SaveImage, parseText), "if the command succeeds, keep the disk as the image `NAME`"},
		}},
		{"Machine", []setting{
			{"vmm", forMachines, one(&m.VMM, parseChoice("auto", "firecracker", "qemu", "none")), "`VMM` auto (default), firecracker, qemu, or none, which is no boundary"},
			{"accel", forMachines, one(&m.Accel, parseChoice("auto", "kvm", "tcg")), "QEMU's `ACCEL`: kvm, or tcg to emulate"},
			{"image", forGuests, one(&m.Image, parseText), "boot the image `NAME`, or pull and boot an OCI reference"},
			{"cpus", forMachines, one(&m.CPUs, parseCount), "give the guest `N` processors (default 1)"},
			{"memory", forMachines, one(&m.Memory, ParseSize), "give the guest `SIZE` of memory (default 1G)"},
			{"disk", forMachines, one(&m.Disk, ParseSize), "let the guest store `SIZE` (default 8G)"},
			{"disk-rate", forMachines, one(&m.DiskRate, ParseSize), "let each of the guest's disks move `SIZE` a second (default 1G)"},
			{"disk-ops", forMachines, one(&m.DiskOperations, parseCount), "let each of the guest's disks serve `N` requests a second (default 50000)"},
			{"network-rate", forMachines, one(&m.NetworkRate, ParseSize), "on Firecracker, let the guest send and receive `SIZE` a second (default 1G)"},
			{"disk-reserve", forMachines, one(&m.DiskReserve, ParseSize), "keep guests from the last `SIZE` of the host's disk (default 1G, or an eighth of a small one)"},
			{"cold-boot", forGuests, one(&m.Cold, strconv.ParseBool), "start the kernel, and do not restore a guest that has booted"},
		}},
		{"Listening", []setting{
			{"listen", ForProxy | ForServe, one(&o.Proxy.Listen, parseText), "listen at `ADDR` (default 127.0.0.1:3128 for a proxy, and 3129 for a server)"},
			{"tls-cert", ForServe, one(&o.Serve.TLSCert, parseText), "serve HTTPS with the certificate in `FILE`"},
			{"tls-key", ForServe, one(&o.Serve.TLSKey, parseText), "and the key in `FILE`"},
			{"name", ForServe, one(&o.Serve.Name, parseServerName), "start each sandbox's id with `NAME` (default local)"},
			{"domain", ForServe, one(&o.Serve.Domain, ParseDomain), "reach a sandbox's ports at PORT-ID.`DOMAIN` (default localhost)"},
			{"public-ports", ForServe, one(&o.Serve.PublicPorts, strconv.ParseBool), "let this profile's ports be reached with no traffic token, unless the caller says otherwise"},
			{"pool", ForServe, one(&m.Pool, parseCount), "keep `N` guests of this profile ready"},
			{"max-sandboxes", ForServe, one(&o.Serve.MaxSandboxes, parseCount), "answer 429 while `N` are running (default 100)"},
			{"max-stored", ForServe, one(&o.Serve.MaxStored, parseCount), "keep at most `N` paused sandboxes and snapshots (default 100)"},
			{"drain", ForServe, one(&o.Serve.Drain, parseDuration), "on SIGTERM, wait `DURATION` before pausing sandboxes to disk (default 30s)"},
			{"ca-out", ForProxy, one(&o.Proxy.CAOut, parseText), "write the certificate that clients must trust to `FILE`"},
			{"env-out", ForProxy, one(&o.Proxy.EnvOut, parseText), "write clients' variables, placeholders included, to the shell script `FILE`"},
		}},
		{"A fleet", []setting{
			{"store", ForServe, one(&o.Serve.Store, parseText), "share paused sandboxes, snapshots, templates and records at `URL`, s3:// or file://"},
			{"fleet-key", ForServe, one(&o.Serve.FleetKey, parseText), "read the key that the fleet shares from `FILE` (default: the variable POSTERN_FLEET_KEY)"},
		}},
		{"Templates", []setting{
			{"build-profile", ForServe, one(&o.Serve.BuildProfile, parseText), "build this profile's templates under the profile `NAME` (default: this one)"},
			{"image-registry", ForServe, many(&o.Serve.ImageRegistries, oci.ParseScope), "let templates start from the images at `HOST[/PATH]`"},
			{"build-timeout", ForServe | ForBuild, one(&o.Serve.BuildTimeout, parseDuration), "stop a build after `DURATION` (default 1h)"},
			{"max-builds", ForServe, one(&o.Serve.MaxBuilds, parseCount), "run `N` builds at a time, while others wait (default 4)"},
			{"max-templates", ForServe, one(&o.Serve.MaxTemplates, parseCount), "let each key have `N` templates (default 1000)"},
			{"template-disk", ForServe, one(&o.Serve.TemplateDisk, ParseSize), "let each key's templates and cached steps take `SIZE` (default 100G)"},
		}},
		{"Records and alerts", []setting{
			{"audit", forAll, one(&a.Dir, parseText), "keep records in `DIR` (default: in your state folder)"},
			{"audit-sync", forAll, one(&a.Sync, strconv.ParseBool), "send no request before its record is on the disk"},
			{"label", forAll, many(&a.Labels, parseLabel), "label the sandbox with `KEY=VALUE`, for policy and the log"},
			{"report", ForRun | ForProxy, one(&a.Report, parseText), "write a JSON summary, with the outcome, to `FILE`"},
			{"record-arguments", forMachines, one(&a.RecordArguments, strconv.ParseBool), "record the command's arguments, and not only its name"},
			{"capture", forAll, many(&a.Capture, hostname.ParsePattern), "keep the scrubbed bodies that pass to and from `HOST[:PORT]`"},
			{"otlp", forAll, one(&a.OTLP, parseURLText), "also send records to the OTLP/HTTP collector at `URL`"},
			{"on-alert", forAll, one(&l.OnAlert, parseChoice(Log, Cut, Pause, Kill)), "`ACTION` after an alert: log (default), cut, pause or kill"},
			{"canary", forAll, many(&l.Canaries, parseVariableName), "put a fake secret in the guest's `NAME`; sending it anywhere is an alert"},
			{"protect", ForRun, many(&l.Protect, parseText), "changing or deleting a workspace file that matches `GLOB` is an alert"},
			{"protect-path", ForServe, many(&l.ProtectPaths, ParseProtectedPath), "a change at or below the guest's `PATH` is an alert, and shows in the result"},
			{"webhook", forAll, one(&l.Webhook, parseURLText), "post each alert to `URL`"},
			{"webhook-key", forAll, one(&l.WebhookKey, parseText), "sign those posts with the secret in `FILE`"},
		}},
		{"Other", []setting{
			{"config", forAll, one(&o.File, parseText), "read further settings from the YAML in `FILE`"},
		}},
	}
}

// Bind adds a command's flags to flags, and returns their help in groups.
func (o *Options) Bind(flags *pflag.FlagSet, command Command) (help string) {
	for _, g := range o.groups() {
		own := pflag.NewFlagSet(g.title, pflag.ContinueOnError)
		own.SortFlags = false
		for _, s := range g.settings {
			if s.of&command != 0 {
				own.AddFlag(s.flag())
			}
		}
		if own.HasFlags() {
			flags.AddFlagSet(own)
			help += "\n" + g.title + ":\n" + own.FlagUsagesWrapped(120)
		}
	}
	return help
}

func (s setting) flag() *pflag.Flag {
	flag := &pflag.Flag{Name: s.name, Value: s.value, Usage: s.usage}
	if s.name == "tty" {
		flag.Shorthand = "t"
	}
	if !strings.Contains(s.usage, "`") {
		flag.Value, flag.NoOptDefVal, flag.DefValue = toggle{s.value}, "true", "false"
	}
	return flag
}

// A toggle is a value that pflag shows as a switch.
type toggle struct{ pflag.Value }

func (toggle) Type() string     { return "bool" }
func (toggle) IsBoolFlag() bool { return true }

// FlagError rewrites pflag's error, which repeats the value, so that a pasted
// secret does not reach a CI log.
func FlagError(err error) error {
	if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		return fmt.Errorf("--%s: %w", invalid.GetFlag().Name, invalid.Unwrap())
	}
	return err
}
