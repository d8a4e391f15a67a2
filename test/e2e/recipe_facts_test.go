//go:build linux

package e2e

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"postern/test/fixture"
	"postern/test/want"
)

func TestRecipeOneChatChannelOnly(t *testing.T) {
	w := hostWorld(t)
	w.useSDKs()
	w.env = append(w.env, "SLACK_BOT_TOKEN="+secret)
	slack := w.https("slack.com", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, `{"ok":true}`) })
	w.expect(w.typed(w.recipe("chat-channel")[0]), 0,
		"C0123 chat_postMessage passed", "C0123 conversations_history passed", "C0999 chat_postMessage got 403", "C0999 conversations_history got 403")
	want.Equal(t, slack.Lines(), []string{"POST /api/chat.postMessage", "POST /api/conversations.history"})
	want.Has(t, slack.Seen()[0].Header.Get("Content-Type"), "application/json")
	want.Has(t, slack.Seen()[1].Header.Get("Content-Type"), "application/x-www-form-urlencoded")
	want.Equal(t, slack.Last().Header.Get("Authorization"), "Bearer "+secret)
	w.expect(w.postern("audit", "verify"), 0)
}

func TestRecipeNoPrivateKeyLeaves(t *testing.T) {
	const ways = 7
	w := hostWorld(t)
	files := w.https("files.example", fixture.OK)
	got := w.typed(w.recipe("no-private-key")[0])
	w.expect(got, 0, "public.pem"+strings.Repeat(" 200", ways)+"\n", "private.pem"+strings.Repeat(" 403", ways)+"\n", "the body holds a private key")
	want.Equal(t, len(files.Seen()), ways)
	w.expect(w.postern("audit", "verify"), 0)
}

func TestCurlsMultipartFormIsRead(t *testing.T) {
	w := hostWorld(t)
	files := w.https("files.example", fixture.OK)
	w.write("form.rego", `package postern.http
allow if input.form == {"to": ["a b"], "upload": [{"filename": "f.txt", "size": 4}]}`)
	const send = `printf %s $text | curl -sS https://files.example/ -F "to=a b" -F "upload=@-;filename=f.txt"`
	w.expect(w.typed(`postern run --policy form.rego -- sh -c 'for text in four seven; do `+send+`; done'`), 0, "ok\n", "no rule allows it")
	want.Equal(t, len(files.Seen()), 1)
}
