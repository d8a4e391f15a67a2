//go:build linux

package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"postern/test/fixture"
	"postern/test/want"
)

// typed runs what a page tells its reader to type, with the world's own flags added to `postern run`.
func (w *world) typed(script string) result {
	cmd := exec.Command("bash", "-ec", fmt.Sprintf(`postern() { if [ $1 = run ]; then shift; %s run %s "$@"; else %[1]s "$@"; fi; }; `,
		postern, strings.Join(append(w.machine, w.network...), " "))+script)
	cmd.Dir, cmd.Env = w.dir, w.env
	return finish(cmd)
}

func TestEveryRegoExampleInTheDocsDecidesAsItSays(t *testing.T) {
	w, asked := hostWorld(t), 0
	for _, page := range append(fixture.Must(filepath.Glob("../../docs/*.md")), "../../README.md") {
		blocks := fixture.Blocks(page)
		for i, block := range blocks {
			if block.Language != "rego" || filepath.Base(page) == "recipes.md" {
				continue
			}
			w.write("egress.rego", block.Text)
			want.Equal(t, blocks[i+1].Language, "console")
			for _, exchange := range strings.Split(blocks[i+1].Text, "$ ")[1:] {
				command, answer, _ := strings.Cut(exchange, "\n")
				got := w.typed(command)
				first, _, _ := strings.Cut(got.stdout+got.stderr, "\n")
				want.Equal(t, first+"\n", answer)
				asked++
			}
		}
	}
	want.Equal(t, asked >= 8, true)
}

var recipes = map[string]func(*world) (task string, check func(result)){
	"A coding agent with a model API key": func(w *world) (string, func(result)) {
		api := w.https("api.anthropic.com", fixture.OK)
		return `call() { curl -s -H "x-api-key: $ANTHROPIC_API_KEY" --json "$1" https://api.anthropic.com/v1/messages; }
			call '{"model": "m"}' >answer; call '{"model": "m", "tools": [{"type": "web_fetch_20250910"}]}'`, func(got result) {
				want.Equal(w.t, fixture.ReadTree(w.t, w.dir)["answer"], "ok\n")
				want.Equal(w.t, fmt.Sprint(len(api.Seen()), api.Last().Header["X-Api-Key"]), "1 ["+secret+"]")
				want.Has(w.t, got.stdout, "refused")
			}
	},
	"A private git clone": func(w *world) (string, func(result)) {
		git := fixture.NewGitHost(w.t, "acme/site")
		git.Password = secret
		w.https("github.com", git.ServeHTTP)
		return "", func(result) {
			want.Equal(w.t, fixture.ReadTree(w.t, w.dir)["checkout/site/README"], "this is acme/site\n")
		}
	},
	"A database on the host": func(w *world) (string, func(result)) {
		listener := fixture.Must(net.Listen("tcp", "127.0.0.1:5432"))
		go func() {
			defer listener.Close()
			conn := fixture.Must(listener.Accept())
			defer conn.Close()
			fmt.Fprint(conn, "ready for queries")
		}()
		return "cat </dev/tcp/$PGHOST/5432", func(got result) { want.Equal(w.t, got.stdout, "ready for queries") }
	},
	"A corporate proxy": func(w *world) (string, func(result)) {
		private, asked := fixture.NewCA(), make(chan string, 1)
		origin := fixture.NewOrigin(w.t, private.TLS("docs.example"), fixture.OK)
		w.write("corporate-ca.pem", string(private.PEM()))
		w.resolver.Set("docs.example", "11.0.0.1")
		// This proxy only notes the address that it is asked for.
		w.env = append(w.env, "HTTPS_PROXY=http://"+fixture.NewTCP(w.t, func(conn *net.TCPConn) {
			asked <- fixture.Must(http.ReadRequest(bufio.NewReader(conn))).Host
			onward := fixture.Must(net.Dial("tcp", origin.Addr.String()))
			defer onward.Close()
			fmt.Fprint(conn, "HTTP/1.1 200 OK\r\n\r\n")
			go io.Copy(conn, onward) //nolint:errcheck // It ends with the connection.
			_, _ = io.Copy(onward, conn)
		}).String())
		return "", func(got result) { want.Equal(w.t, got.stdout+<-asked, "ok\n11.0.0.1:443") }
	},
}

func TestEachRecipeWorksAsItIsWritten(t *testing.T) {
	blocks := fixture.Blocks("../../docs/recipes.md")
	for i, block := range blocks {
		if block.Language != "sh" {
			continue
		}
		t.Run(block.Heading, func(t *testing.T) {
			w := guestWorld(t)
			w.env = append(w.env, "ANTHROPIC_API_KEY="+secret, "GITHUB_TOKEN="+secret)
			task, check := recipes[block.Heading](w)
			want.NoError(t, os.Chmod(w.write("task.sh", "#!/bin/bash\n"+task), 0o755))
			if before := blocks[max(i-1, 0)]; before.File != "" {
				w.write(before.File, before.Text)
			}
			got := w.typed(block.Text)
			w.expect(got, 0)
			if got.status == 0 {
				check(got)
			}
		})
	}
}

func TestTheServersExamplesWorkAsTheyAreWritten(t *testing.T) {
	w := guestWorld(t)
	w.https("example.com", fixture.OK)
	w.serve("--allow example.com --pool 2")
	blocks := fixture.Blocks("../../docs/serving.md")
	w.expect(w.typed(blocks[3].Text+"cat note"), 0, "hello")
	if _, err := os.Stat("../sdk/.venv"); err != nil {
		t.Skip("the SDK is not installed: run `make sdks`")
	}
	w.env = append(w.env, "PATH="+fixture.Must(filepath.Abs("../sdk/.venv/bin"))+":"+os.Getenv("PATH"))
	_, script, _ := strings.Cut(blocks[0].Text, "\npython")
	w.expect(w.typed("python"+script), 0, "ok\n")
}
