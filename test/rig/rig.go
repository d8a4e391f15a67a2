//go:build linux

// Package rig has what the benchmarks and the soak share: a load, and the programs that carry it.
package rig

import (
	"bytes"
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"postern/internal/server/client"
	"postern/internal/server/e2b"
	"postern/test/fixture"
)

// A Rig is a folder, a CA and a secret, in a network with no link to the outside.
type Rig struct {
	fixture.Stage
	Dir, Postern, Self, Secret string
	CA                         *fixture.CA

	servers int
}

// Main runs work in a new rig. The folder has the CA in ca.pem.
func Main(work func(*Rig)) {
	if len(os.Args) == 3 && os.Args[1] == loadArgument {
		sendLoad(os.Args[2])
		return
	}
	postern := flag.String("postern", "bin/postern", "the program to measure")
	flag.Parse()
	fixture.Isolate()
	r := &Rig{Postern: fixture.Must(filepath.Abs(*postern)), Self: fixture.Must(os.Executable()), Secret: rand.Text(), CA: fixture.NewCA()}
	defer r.Finish()
	r.Dir = fixture.Files{"ca.pem": string(r.CA.PEM())}.Write(r, r.TempDir())
	r.Check(os.Chmod(r.Dir, 0o777)) // Peers give up root.
	os.Setenv("TOKEN", r.Secret)
	os.Setenv("XDG_STATE_HOME", r.Path("state"))
	os.Setenv("POSTERN_API_KEY", rand.Text())
	work(r)
}

// Path is that of a file in the folder.
func (r *Rig) Path(name string) string { return filepath.Join(r.Dir, name) }

// Check ends the run at an error.
func (r *Rig) Check(err error) {
	if err != nil {
		r.Fatal(err)
	}
}

// Valid ends the run if any request failed.
func (r *Rig) Valid(who string, result Result) Result {
	if result.Failure != "" {
		r.Fatal("the run is invalid, since a request through ", who, " failed: ", result.Failure)
	}
	return result
}

// Command runs in the folder.
func (r *Rig) Command(args ...string) *exec.Cmd {
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir, cmd.SysProcAttr = r.Dir, &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	return cmd
}

// Output runs a program that must succeed.
func (r *Rig) Output(args ...string) string {
	var said bytes.Buffer
	cmd := r.Command(args...)
	cmd.Stderr = &said
	output, err := cmd.Output()
	if err != nil {
		r.Fatal(args, ": ", err, "\n", string(output), said.String())
	}
	return string(output)
}

// A Daemon is a program that listens.
type Daemon struct {
	*exec.Cmd
	ended chan struct{}
}

// Start returns once a program listens at address. What it prints goes to a file.
func (r *Rig) Start(address string, args ...string) Daemon {
	log := fixture.Must(os.CreateTemp(r.Dir, "output-"))
	defer log.Close()
	d := Daemon{r.Command(args...), make(chan struct{})}
	d.Stdout, d.Stderr = log, log
	r.Check(d.Start())
	go func() {
		_ = d.Wait()
		close(d.ended)
	}()
	r.Cleanup(func() { d.Stop(syscall.SIGKILL) })
	fixture.Eventually(r, args[0]+" listens", func() bool {
		select {
		case <-d.ended:
			r.Fatal(args, " ended: ", string(fixture.Must(os.ReadFile(log.Name()))))
		default:
		}
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
	return d
}

// Stop signals the program and its group, and waits for it.
func (d Daemon) Stop(signal syscall.Signal) {
	select {
	case <-d.ended:
	default:
		_ = syscall.Kill(-d.Process.Pid, signal)
		<-d.ended
	}
}

// Megabytes reads a line such as VmHWM or Pss from a process's file in /proc. It is 0 once the process has ended.
func Megabytes(pid int, file, line string) float64 {
	text, _ := os.ReadFile(fmt.Sprint("/proc/", pid, "/", file))
	kibibytes, _ := strconv.ParseFloat(string(regexp.MustCompile(line + `:\s+(\d+)|$`).FindSubmatch(text)[1]), 64)
	return kibibytes * 1024 / 1e6
}

// CPUTime is what a process has used, in user space and in the kernel, to the nearest 10 ms.
func CPUTime(pid int) time.Duration {
	stat := fixture.Must(os.ReadFile(fmt.Sprint("/proc/", pid, "/stat")))
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	ticks := fixture.Must(strconv.Atoi(fields[11])) + fixture.Must(strconv.Atoi(fields[12]))
	return time.Duration(ticks) * 10 * time.Millisecond
}

// A Server is `postern serve`.
type Server struct {
	Daemon
	client.Client
	rig *Rig
}

// Serve starts a server, with flags that are split at spaces.
func (r *Rig) Serve(flags string) Server {
	r.servers++
	address := fmt.Sprint("127.0.0.1:", 3200+r.servers)
	d := r.Start(address, append([]string{r.Postern, "serve", "--drain", "1ms", "--listen", address, "--name", fmt.Sprint("s", r.servers)}, strings.Fields(flags)...)...)
	return Server{d, client.Client{URL: "http://" + address, Key: os.Getenv("POSTERN_API_KEY"), HTTP: http.DefaultClient}, r}
}

// Create starts a sandbox that may live for an hour.
func (s Server) Create() client.Guest {
	created, err := client.Call[client.Sandbox](context.Background(), s.Client, http.MethodPost, "/sandboxes", map[string]int{"timeout": 3600})
	s.rig.Check(err)
	return client.Guest{Client: s.Client, Sandbox: created}
}

// Kill ends a sandbox.
func (s Server) Kill(guest client.Guest) {
	_, err := client.Call[client.None](context.Background(), s.Client, http.MethodDelete, "/sandboxes/"+guest.ID, client.None{})
	s.rig.Check(err)
}

// In returns what a command prints, and how it failed if it did.
func In(guest client.Guest, args ...string) string {
	var output strings.Builder
	ended, err := guest.Run(context.Background(), e2b.Start{Process: e2b.Config{Cmd: args[0], Args: args[1:]}}, &output, &output, nil)
	if err != nil || ended.ExitCode != 0 {
		fmt.Fprint(&output, "failed: ", err, ended.Status)
	}
	return output.String()
}
