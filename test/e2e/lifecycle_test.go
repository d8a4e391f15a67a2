//go:build linux

package e2e

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"

	"postern/audit"
	"postern/internal/machine/image"
	"postern/test/fixture"
	"postern/test/want"
)

func TestLifecycleLeavesNothingBehind(t *testing.T) {
	for name, c := range map[string]struct {
		flags, script string
		signal        syscall.Signal
		status        int
		outcome       audit.Outcome
	}{
		"exit":      {script: "read line; exit 7", status: 7, outcome: audit.Exited},
		"Ctrl-C":    {script: "exec sleep 600", signal: syscall.SIGINT, status: 130, outcome: audit.Exited},
		"timeout":   {flags: "--timeout 8s", script: "sleep 600", status: 124, outcome: audit.Timeout},
		"power off": {script: "read line; echo o >/proc/sysrq-trigger; sleep 600", status: 125, outcome: audit.Failed},
		"kill -9":   {script: "sleep 600", signal: syscall.SIGKILL, status: -1},
	} {
		t.Run(name, func(t *testing.T) {
			w := guestWorld(t)
			p := w.start(w.runArgs(strings.Fields(c.flags), "sh", "-c", "echo up; "+c.script)...)
			if line, _ := p.stdout.ReadString('\n'); line != "up\n" {
				t.Fatal(p.wait(), &p.stderr)
			}
			id := w.sandboxID()
			want.Equal(t, len(leftovers(id)), 2)
			if c.signal != 0 {
				want.NoError(t, p.Process.Signal(c.signal))
			}
			want.Equal(t, p.end(), c.status)
			if c.signal == syscall.SIGKILL {
				fixture.Eventually(t, "nothing is left", func() bool { return leftovers(id) == nil })
				w.expect(w.postern("audit", "verify"), 3, "unsealed")
				return
			}
			want.Equal(t, leftovers(id), nil)
			want.Equal(t, w.records(audit.KindEnd)[0].Outcome, c.outcome)
			w.expect(w.postern("audit", "verify"), 0, "intact")
		})
	}
}

func TestLifecycleHoldsTheGuestToItsSizesAndUser(t *testing.T) {
	w := guestWorld(t)
	sh := w.shell("--cpus 2 --memory 256M --disk 64M --user agent --env GREETING=hello")
	want.Equal(t, sh.do(`nproc; awk '/MemTotal/ {print ($2 > 150000 && $2 < 262144)}' /proc/meminfo; echo $GREETING $(id -un) $PWD`), "2\n1\nhello agent /home/agent")
	want.Has(t, sh.do("head -c 30M /dev/zero >small && echo fits; head -c 64M /dev/zero >big"), "fits", "No space left")

	id := w.sandboxID()
	want.NoError(t, w.command("sandbox", "pause", id).Run())
	w.expect(w.postern("sandbox", "resume", id), 0)
	want.Equal(t, sh.do("echo awake"), "awake")
	for _, line := range leftovers(id) {
		if strings.Contains(line, "postern-guest keep") {
			continue
		}
		status := string(fixture.Must(os.ReadFile(filepath.Dir(strings.Fields(line)[0]) + "/status")))
		want.Has(t, status, "Seccomp:\t2", "NoNewPrivs:\t1")
		if fixture.IsRoot() {
			want.Lacks(t, status, "Uid:\t0")
		}
	}
}

func TestStreamsStayApartAndWhole(t *testing.T) {
	w, input := guestWorld(t), strings.Repeat("\x00\xff\r\n", 300_000)
	cmd := w.command(w.runArgs(nil, "sh", "-c", "cat; echo aside >&2; exit 3")...)
	cmd.Stdin = strings.NewReader(input)
	got := finish(cmd)
	want.Equal(t, got.stdout == input, true)
	want.Equal(t, fmt.Sprint(got.stderr, got.status), "aside\n3")
}

func TestATerminalCarriesItsSizeAndCtrlC(t *testing.T) {
	w := guestWorld(t)
	cmd := w.command(w.runArgs([]string{"-t"}, "sh", "-c", `stty size; trap 'stty size' WINCH; trap 'exit 9' INT; echo .; while :; do sleep 0.1; done`)...)
	tty := fixture.Must(pty.StartWithSize(cmd, &pty.Winsize{Rows: 30, Cols: 100}))
	defer tty.Close()
	screen := bufio.NewReader(tty)
	want.Has(t, fixture.Must(screen.ReadString('.')), "30 100")
	want.NoError(t, pty.Setsize(tty, &pty.Winsize{Rows: 40, Cols: 127}))
	want.Has(t, fixture.Must(screen.ReadString('7')), "40 127")
	fixture.Must(io.WriteString(tty, "\x03"))
	want.Error(t, cmd.Wait(), "exit status 9")
}

func TestACommandCannotOutliveASecondCtrlC(t *testing.T) {
	p := hostWorld(t).shell("")
	p.do("trap '' INT")
	fixture.Eventually(t, "the end", func() bool {
		_ = p.Process.Signal(syscall.SIGINT)
		return strings.Contains(p.stderr.String(), "stopped by SIGINT")
	})
	want.Equal(t, p.wait(), 130)
}

// The user gets a tun node of its own, since some containers keep theirs for root.
func TestAnOrdinaryUserRunsTheMainJob(t *testing.T) {
	needRoot(t)
	w := guestWorld(t)
	origin := w.https("api.example", fixture.OK)
	const script = `mount -t tmpfs tmpfs /mnt; mkdir /mnt/image /mnt/home; mount --bind "$1" /mnt/image; cp "$2"/* /mnt; cp "$3" /mnt/ca.pem; shift 3
		mknod -m 666 /mnt/tun c 10 200; mount --bind /mnt/tun /dev/net/tun; chown 1234 /mnt/home; cd /
		exec setpriv --reuid 1234 --regid 1234 --clear-groups env -i PATH=/usr/bin:/bin HOME=/mnt/home TOKEN="$TOKEN" /mnt/postern "$@"`
	for _, machine := range []string{"--vmm qemu --accel tcg --image /mnt/image", "--vmm none"} {
		args := []string{"-m", "sh", "-ec", script, "sh", fixture.Must(image.Find("")).Dir, filepath.Dir(postern), w.network[3]}
		args = append(args, strings.Fields("run --allow api.example --secret TOKEN@api.example --upstream-ca /mnt/ca.pem --service api.example:443="+origin.Addr.String()+" "+machine)...)
		cmd := exec.Command("unshare", append(args, "--", "sh", "-c", `curl -s -H "Authorization: Bearer $TOKEN" https://api.example https://b.example`)...)
		cmd.Env = w.env
		w.expect(finish(cmd), 0, "ok\n", "refused GET https://b.example/")
		want.Equal(t, origin.Last().Header.Get("Authorization"), "Bearer "+secret)
	}
}
