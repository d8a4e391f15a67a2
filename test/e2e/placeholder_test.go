//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/golang-jwt/jwt/v5"

	"postern/test/fixture"
	"postern/test/want"
)

const keyClients = `
import asyncio, os, aiogram, jwt, telegram

async def main() -> None:
    print("issuer", jwt.decode(os.environ["JWT"], options={"verify_signature": False, "verify_exp": True})["iss"])
    bot = aiogram.Bot(os.environ["BOT"])
    print("aiogram", bot.id)
    async with telegram.Bot(os.environ["BOT"]) as other:
        print("telegram", other.username)

asyncio.run(main())
`

func TestPinnedClientsAcceptAPlaceholderAndSendItInThePath(t *testing.T) {
	needProgram(t, "python-with-key-clients")
	w, token := hostWorld(t), "7654321:"+strings.Repeat("Q7", 17)+"Q"
	w.env = append(w.env, "BOT="+token, "JWT="+fixture.Must(jwt.NewWithClaims(jwt.SigningMethodHS256, jwt.MapClaims{"iss": "acme"}).SignedString([]byte("key"))))
	w.https("api.telegram.org", func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/bot"+token+"/getMe" {
			http.Error(w, `{"ok": false, "description": "Unauthorized"}`, http.StatusUnauthorized)
			return
		}
		fmt.Fprint(w, `{"ok": true, "result": {"id": 7654321, "is_bot": true, "first_name": "A", "username": "acme_bot"}}`)
	})
	w.write("clients.py", keyClients)
	w.write("bot.yaml", "credentials:\n  bot: {hosts: [api.telegram.org], from: 'env:BOT', env: BOT, placeholder_paths: [/bot<key>]}\n")
	got := w.run("--config bot.yaml --allow api.telegram.org --secret JWT@api.example", "python-with-key-clients clients.py")
	w.expect(got, 0, "issuer postern", "aiogram 1000000000", "telegram acme_bot")
	want.Lacks(t, got.stdout+got.stderr+w.log(), "Q7Q7", "unswapped")
}
