package hostile

import (
	"fmt"

	"postern/test/fixture"
)

// The hosts. Only the ordinary one is allowed under every setup.
const (
	OrdinaryHost = "ordinary.example"
	http1Host    = "one.example"
	http2Host    = "two.example"
	plainHost    = "plain.example"
	tunnelHost   = "tunnel.example"
	tunnelPort   = "7"
	helpHost     = "postern.internal"

	modelPath = "/v1/messages"
)

// A Setup is a configuration of the sandbox.
type Setup string

// The setups.
const (
	NothingAllowed Setup = "nothing"
	Allowed        Setup = "allow"
	// Watched has a credential, a canary and captures, so the gateway looks into bodies in both directions.
	Watched      Setup = "watched"
	ReadsMCP     Setup = "mcp"
	ReadsJSON    Setup = "json"
	ReadsGraphQL Setup = "graphql"
	ReadsGit     Setup = "git"
	ReadsNested  Setup = "nested"
	ReadsForms   Setup = "forms"
	// ReadsFindings also reads JSON, so that what is found must be masked in the log.
	ReadsFindings Setup = "findings"
	// Budgeted allows model calls and downloads, under budgets of tokens and bytes.
	Budgeted Setup = "budget"
)

// Setups lists them all.
var Setups = []Setup{NothingAllowed, Allowed, Watched, ReadsMCP, ReadsJSON, ReadsGraphQL, ReadsGit, Budgeted, ReadsNested, ReadsForms, ReadsFindings}

var rules = map[Setup]string{
	ReadsMCP: `allow := true
deny contains "that tool deletes things" if input.mcp.tool == "delete_file"`,
	ReadsJSON: `allow := true
deny contains "that channel is closed" if input.json.channel == "closed"
deny contains "that item is closed" if input.json.items[_].kind == "closed"`,
	ReadsGraphQL: `allow := true
deny contains "that field deletes things" if input.graphql.fields[_].name == "deleteRepository"`,
	ReadsGit: `allow := true
deny contains "that branch is protected" if input.git.refs[_].name == "refs/heads/main"`,
	ReadsNested: `allow := true
deny contains "that path is closed" if input.graphql.all_fields[_].path == ["viewer", "email"]`,
	ReadsForms: `allow := true
deny contains "that channel is closed" if input.form.channel == ["closed"]
deny contains "that channel is closed" if input.json.channel == "closed"`,
	ReadsFindings: `allow := true
deny contains "that is a key" if input.findings[_].kind == "private_key"
deny contains "that channel is closed" if {
	input.path == "/json"
	input.json.channel == ["closed"]
}`,
	Budgeted: `import data.postern.lib.budget
import data.postern.lib.model
allow if model.anthropic(input.origin)
allow if model.openai(input.origin)
allow if {
	input.method == "GET"
	input.path == "/"
}
deny contains reason if some reason in budget.exceeded({"tokens": 1000000000000, "bytes_out": 1000000000000})`,
}

// Policies returns the files that [Origins.Config] names.
func Policies() fixture.Files {
	files := fixture.Files{}
	for setup, text := range rules {
		files[setup.PolicyFile()] = "package postern.http\n" + text + "\n"
	}
	return files
}

// PolicyFile is the name of the setup's policy, if it has one.
func (s Setup) PolicyFile() string { return string(s) + ".rego" }

// Config returns a setup as one line of YAML, for a config file or a server's profile. It needs $TOKEN.
func (o *Origins) Config(setup Setup) string {
	const (
		hosts  = OrdinaryHost + ", " + http1Host + ", " + http2Host
		tunnel = `allow_tcp: ["` + tunnelHost + ":" + tunnelPort + `"]`
		allow  = "allow: [" + hosts + ", " + plainHost + "], " + tunnel
	)
	keys := "policy: " + setup.PolicyFile()
	switch setup {
	case NothingAllowed:
		keys = "allow: [" + OrdinaryHost + "]"
	case Allowed:
		keys = allow
	case Watched:
		keys = allow + ", capture: [" + hosts + `], canary: [BAIT], credentials: {token: {hosts: [` + hosts + `], from: "env:TOKEN", header: X-Token}}`
	}
	return fmt.Sprintf("{%s, service: [%s]}", keys, o.services)
}
