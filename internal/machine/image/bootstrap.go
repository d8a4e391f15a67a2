package image

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"postern/internal/text"
)

var defaultPackages = []string{
	"bash", "ca-certificates", "curl", "git", "git-lfs", "iproute2", "less", "mount", "netbase", "openssh-client", "patch",
	"procps", "python-is-python3", "python3", "python3-pip", "python3-venv", "sudo", "unzip", "xz-utils",
}

// Places in the tree that exist only while it is built. editTree drops them.
const (
	hostSettingsFile = "etc/apt/apt.conf.d/90postern-host"
	hostAuthFile     = "etc/apt/auth.conf.d/postern-host.conf"
	hostSourcesFile  = "etc/apt/sources.list"
	kernelDownload   = "postern-kernel"
)

// The host's files are made private before their content arrives, because the
// tree is built in a folder that every user of the host can read.
const setupHook = `set -e; mkdir -p "$1/etc/apt/auth.conf.d"; umask 077
touch "$1/` + hostSettingsFile + `" "$1/` + hostAuthFile + `"; chmod 600 "$1/` + hostSourcesFile + `"
if [ "$(readlink /proc/self/ns/uts)" != "$POSTERN_HOST_UTS" ] && [ "$MMDEBSTRAP_MODE" = unshare ]; then hostname ` + guestHostname + ` || true; fi`

// Documents and translations are left out only from here on. Told so at the
// start, mmdebstrap would run a Python filter for each package that it extracts.
const extractHook = `set -e; cd "$1"
printf 'path-%s\n' 'exclude=/usr/share/doc/*' 'include=/usr/share/doc/*/copyright' 'exclude=/usr/share/man/*' \
	'include=/usr/share/man/man[1-9]' 'exclude=/usr/share/locale/*' >>etc/dpkg/dpkg.cfg.d/99mmdebstrap
find usr/share/doc -type f ! -name copyright -delete
rm -rf usr/share/locale/* usr/share/man/*/*`

// The kernel is downloaded, not installed: the guest needs no initramfs.
const customizeHook = `set -e; chroot "$1" useradd --uid 1000 --create-home --shell /bin/bash agent
mkdir "$1/` + kernelDownload + `"; chown _apt "$1/` + kernelDownload + `" || true; cd "$1/` + kernelDownload + `"
export APT_CONFIG="$MMDEBSTRAP_APT_CONFIG"
apt-get -qq download "$(apt-cache depends linux-image-cloud-amd64 | sed -n 's/^ *Depends: \(linux-image-.*\)/\1/p')"`

// bootstrap is one run of mmdebstrap.
type bootstrap struct {
	mode     string
	host     hostApt
	packages []string
	// npmFiles go to npmFolder, for an agent's image.
	npmFiles map[string]string
	progress io.Writer
	// bare leaves out what only a guest needs: apt, the default packages, its user and its kernel.
	bare bool
}

// run hands the finished tree, as a tar stream, to consume.
func (b bootstrap) run(parent context.Context, consume func(io.Reader) error) error {
	ctx, cancel := context.WithCancel(parent)
	defer cancel()
	cmd, cleanup, err := b.command(ctx)
	if err != nil {
		return err
	}
	defer cleanup()
	tree, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	messages, stderr := io.Pipe()
	cmd.Stderr = stderr
	if err := cmd.Start(); err != nil {
		return err
	}
	last := make(chan string)
	go func() { last <- b.relay(messages) }()

	consumeErr := consume(tree)
	cutShort := errors.Is(consumeErr, io.ErrUnexpectedEOF) || errors.Is(consumeErr, errNoKernel)
	if consumeErr != nil && !cutShort {
		cancel()
	}
	_, _ = io.Copy(io.Discard, tree)
	runErr := cmd.Wait()
	stderr.Close()
	said := <-last
	if runErr != nil && strings.Contains(said, npmFolder+"/npm.sh") {
		return fmt.Errorf("the agent's packages were not installed. Check their names and versions, and the settings in ~/.npmrc. The build said:\n%s", said)
	}
	if runErr != nil && (consumeErr == nil || cutShort) {
		return fmt.Errorf("mmdebstrap failed (%w). Check the package names, and that `apt-get update` works on this host. It said:\n%s", runErr, said)
	}
	return consumeErr
}

func (b bootstrap) command(ctx context.Context) (cmd *exec.Cmd, cleanup func(), err error) {
	args := []string{
		"--mode=" + b.mode, "--format=tar", "--dpkgopt=force-unsafe-io",
		"--setup-hook=" + setupHook, "--extract-hook=" + extractHook,
	}
	if b.bare {
		args = append(args, "--variant=essential", "--include="+strings.Join(b.packages, ","))
	} else {
		args = append(args, "--variant=apt", "--include="+strings.Join(slices.Concat(defaultPackages, b.packages), ","), "--customize-hook="+customizeHook)
	}
	private := map[string]string{hostSettingsFile: b.host.settings, hostAuthFile: b.host.auth}
	if b.npmFiles != nil {
		args = append(args, `--setup-hook=mkdir -m 700 "$1/`+npmFolder+`"`, `--customize-hook=bash "$1/`+npmFolder+`/npm.sh" "$1"`)
	}
	for name, content := range b.npmFiles {
		private[npmFolder+"/"+name] = content
	}
	target := []string{b.host.suite, "-"}
	for _, s := range b.host.sources {
		private[hostSourcesFile] += s.line()
		target = append(target, strings.TrimSpace(s.public().line()))
	}
	// Passwords go by file, since anyone can read a command line.
	dir, err := os.MkdirTemp("", "postern-setup-")
	if err != nil {
		return nil, nil, err
	}
	cleanup = func() { os.RemoveAll(dir) }
	for inside, content := range private {
		if content == "" {
			continue
		}
		name := filepath.Base(inside)
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			cleanup()
			return nil, nil, err
		}
		args = append(args, fmt.Sprintf("--setup-hook=upload '%s' /%s", filepath.Join(dir, name), inside))
	}
	cmd = exec.CommandContext(ctx, "mmdebstrap", append(args, target...)...)
	cmd.Dir, cmd.Env = "/", bootstrapEnv()
	// mmdebstrap cleans up after itself when its whole group is interrupted.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGINT) }
	cmd.WaitDelay = time.Minute
	return cmd, cleanup, nil
}

// bootstrapEnv keeps the user's tokens from the scripts of packages.
func bootstrapEnv() []string {
	uts, _ := os.Readlink("/proc/self/ns/uts")
	env := []string{"HOME=/root", "POSTERN_HOST_UTS=" + uts}
	for _, pair := range os.Environ() {
		name, _, _ := strings.Cut(pair, "=")
		if slices.Contains([]string{"path", "tmpdir", "http_proxy", "https_proxy", "no_proxy", "ssl_cert_file", "ssl_cert_dir"}, strings.ToLower(name)) {
			env = append(env, pair)
		}
	}
	return env
}

// steps are the lines of mmdebstrap that tell a person how far it has come.
var steps = []string{"running apt-get update", "downloading", "extracting", "installing", "creating tarball"}

// relay reports progress, and returns the last lines for an error message.
func (b bootstrap) relay(messages io.Reader) string {
	var last []string
	for lines := bufio.NewScanner(messages); lines.Scan(); {
		line := text.Line(lines.Text())
		step, isInfo := strings.CutPrefix(line, "I: ")
		if !isInfo {
			last = append(last[max(0, len(last)-19):], "  "+line)
		} else if slices.ContainsFunc(steps, func(s string) bool { return strings.HasPrefix(step, s) }) {
			printProgress(b.progress, "  %s", step)
		}
	}
	_, _ = io.Copy(io.Discard, messages)
	return strings.Join(last, "\n")
}
