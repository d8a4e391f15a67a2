//go:build linux

package e2e

import (
	"fmt"
	"testing"

	"github.com/chromedp/chromedp"

	"postern/test/fixture"
	"postern/test/want"
)

type point struct{ X, Y float64 }

func evaluate[Value any](b *browser, format string, arguments ...any) Value {
	return fixture.Must(chromedp.Run(b.ctx, chromedp.Evaluate[Value](fmt.Sprintf(format, arguments...))))
}

// aim returns the middle of an element, once it takes clicks.
func (b *browser) aim(selector string) point {
	b.t.Helper()
	b.awaitElement(selector + ":not(.settling *)")
	evaluate[chromedp.Void](b, "document.querySelector(%q).scrollIntoView({block: 'nearest'})", selector)
	return evaluate[point](b, "(r => ({X: r.x + r.width / 2, Y: r.y + r.height / 2}))(document.querySelector(%q).getBoundingClientRect())", selector)
}

func (b *browser) awaitElement(selector string) {
	b.t.Helper()
	fixture.Eventually(b.t, selector, func() bool {
		found, err := chromedp.Run(b.ctx, chromedp.Evaluate[bool](fmt.Sprintf("document.querySelector(%q) !== null", selector)))
		return err == nil && found
	})
}

// press clicks with the mouse, on whatever is there.
func (b *browser) press(at point) { b.do(chromedp.MouseClickXY(at.X, at.Y)) }

func TestTheConsoleApprovesOnlyTheRequestThatWasRead(t *testing.T) {
	const evil = `</pre><img/src=//e.example/onerror=alert(1)>`
	w := hostWorld(t)
	origin := w.http("a.example", fixture.OK)
	w.http("c.example", fixture.OK)
	w.write("p.rego", askBeforeWrites+"\nask contains input.json.note\n")
	sh := w.shell("--policy p.rego --env E=" + evil)
	send := func(name string) string {
		sh.do(`curl -s --json "{\"note\": \"$E\", \"pad\": \"$(printf %04100d 0)\"}" a.example/` + name + " >" + name + " &")
		return w.awaitHeld(name)
	}
	wish := func(host string) string {
		return field(sh.do("curl -s -H 'Accept: application/json' postern.internal/request-access -d reason='I need its manual.' -d host="+host), "id")
	}

	// The request under the pointer ends, and another arrives.
	first := wish("b.example:80")
	b := w.openConsole()
	pointer := b.aim("#request-" + first + " [value=approve]")
	w.expect(w.postern("sandbox", "deny", first), 0)
	second := wish("c.example:80")
	b.awaitElement("#request-" + first + ".ended")
	other := b.aim("#request-" + second + " [value=approve]")
	want.Equal(t, b.aim("#request-"+first+" [value=approve]"), pointer)
	b.press(pointer)
	one := send("one")
	b.see("#request-"+one, "POST http://a.example/one", evil)
	b.photograph("waiting")
	want.Equal(t, sh.do("code c.example/docs"), "403")

	b.press(b.aim("#request-" + second + " [name=once]"))
	b.press(b.aim("#request-" + second + " [name=path]"))
	b.do(chromedp.KeyEvent("/docs\r"))
	want.Equal(t, sh.do("code c.example/docs"), "403")
	b.press(other)
	w.awaitLog("path: /docs; once")
	want.Equal(t, sh.do("code c.example/; code c.example/docs; code c.example/docs"), "403 200 403")

	// So does the held request that is being read.
	b.awaitElement("#requests:not(:has(#request-" + second + ")) #request-" + one)
	b.click("#request-" + one + " .ask")
	b.see("#held", "POST http://a.example/one", "it writes", evil, `"json":`, "is not shown")
	b.photograph("held")
	pointer = b.aim("[value=approve]")
	w.expect(w.postern("sandbox", "deny", one), 0)
	two, three := send("two"), send("three")
	b.see("#state", "It was denied")
	b.awaitElement("#held fieldset:disabled")
	b.press(pointer)
	b.see("#held", "a.example/one")
	want.Equal(t, len(origin.Seen()), 0)

	b.do(chromedp.Navigate(b.root + "requests/" + two))
	b.press(b.aim("[value=approve]"))
	b.see("#requests", "a.example/three")
	b.do(chromedp.Navigate(b.root + "requests/" + three))
	b.press(b.aim("[name=reason]"))
	b.do(chromedp.KeyEvent("not this one\r"))
	b.press(b.aim("[value=deny]"))
	want.Has(t, sh.do("wait; cat three"), "not this one")
	want.Equal(t, origin.Lines(), []string{"POST /two"})

	b.awaitElement("#fleet")
	b.do(chromedp.Navigate(b.root + "search?q=allow+a.example/two"))
	b.click(".wide a")
	b.see("#approval", "it writes", evil, "in the console")
	b.do(chromedp.Navigate(b.root + "requests/gone"))
	b.see("#state", "No running sandbox")
}
