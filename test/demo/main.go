// Command demo tells Postern's story with a real guest, against origins that it starts on loopback.
package main

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"postern/test/fixture"
)

const policy = `package postern.http

allow if {
	input.origin == "https://api.example"
	input.method == "GET"
}
`

const task = `step() { printf '\n%s\n  $ %s\n' "$1" "$2"; sh -c "$2" 2>&1 | sed 's/^/  /'; }
step "1. The guest holds only a placeholder." 'echo $API_TOKEN'
step "2. An allowed call gets the real token. Even its echo stays outside." 'curl -sS -H "Authorization: Bearer $API_TOKEN" https://api.example/user'
step "3. Another host is refused." 'curl -sS https://paste.example/'
step "4. The internal registry can be read..." 'curl -sS ${npm_config_registry}greet | cut -c1-52'
step "   ...but it is no message board." 'curl -sS -X PUT -d hello ${npm_config_registry}note'
step "5. A direct connection to an address is refused, and raises an alert." 'curl -sS http://198.19.0.7/'
step "6. A DNS lookup gets a made-up answer, and never leaves." 'getent hosts the-answers.leak.example'
step "7. The task cannot be done, so the agent gives up." 'curl -sS postern.internal/give-up -d "the data is on a host that I may not reach"'
`

func main() {
	s := &fixture.Stage{}
	defer s.Finish()
	postern, dir := fixture.Must(filepath.Abs(os.Args[1])), s.TempDir()
	token, ca, resolver := "token-"+rand.Text(), fixture.NewCA(), fixture.NewResolver(s)
	api := fixture.NewOrigin(s, ca.TLS("api.example"), func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "logged in: %v. You sent: %s\n", r.Header.Get("Authorization") == "Bearer "+token, r.Header.Get("Authorization"))
	})
	packages := fixture.NewOrigin(s, ca.TLS("packages.example"), fixture.NewRegistry("https://packages.example", "").ServeHTTP)
	paste := fixture.NewOrigin(s, ca.TLS("paste.example"), fixture.OK)
	fixture.Files{"egress.rego": policy, "ca.pem": string(ca.PEM()), "demo.yaml": fmt.Sprintf(
		"resolver: %s\nupstream_ca: ca.pem\nservice: [api.example:443=%s, packages.example:443=%s, paste.example:443=%s]\n", resolver.Addr, api.Addr, packages.Addr, paste.Addr),
	}.Write(s, dir)
	run := func(status int, line string, more ...string) {
		fmt.Printf("\n$ postern %s\n", line)
		cmd := exec.Command(postern, append(strings.Fields(line), more...)...)
		cmd.Dir, cmd.Stdout, cmd.Stderr = dir, os.Stdout, os.Stdout
		cmd.Env = append(os.Environ(), "API_TOKEN="+token, "XDG_STATE_HOME="+filepath.Join(dir, "state"))
		err := cmd.Run()
		if cmd.ProcessState.ExitCode() != status {
			s.Fatal("expected status ", status, ": ", err)
		}
	}

	fmt.Printf("\nAn agent runs in a real guest, under egress.rego:\n\n%s", policy)
	run(123, "run --config demo.yaml --policy egress.rego --secret API_TOKEN@api.example --registry npm=https://packages.example"+fixture.NPMPath+" -- sh -c", task)
	fmt.Println("\nWhat the outside saw:")
	for _, check := range []struct {
		who       string
		got, want any
	}{
		{"api.example got the real token", api.Last().Header.Get("Authorization") == "Bearer "+token, true},
		{"requests to the registry", packages.Lines(), []string{"GET " + fixture.NPMPath + "/greet"}},
		{"connections to paste.example", paste.Connections.Load(), 0},
		{"queries to the resolver", len(resolver.Asked()), 0},
	} {
		fmt.Printf("  %s: %v\n", check.who, check.got)
		if fmt.Sprint(check.got) != fmt.Sprint(check.want) {
			s.Fatal("expected ", check.want)
		}
	}
	run(0, "audit show")
	run(0, "audit show --alerts")
	run(0, "audit verify")
}
