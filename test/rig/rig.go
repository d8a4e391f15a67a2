//go:build linux

// Package rig has what the benchmarks and the soak share: a load, and the programs that carry it.
package rig

import (
	"bytes"
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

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

// Route starts a router, and returns once it has found all of servers.
func (r *Rig) Route(servers []Server) Server {
	r.servers++
	address := fmt.Sprint("127.0.0.1:", 3200+r.servers)
	args := []string{r.Postern, "router", "--listen", address}
	for _, s := range servers {
		args = append(args, "--server", s.URL)
	}
	router := Server{r.Start(address, args...), client.Client{URL: "http://" + address, Key: os.Getenv("POSTERN_API_KEY"), HTTP: http.DefaultClient}, r}
	fixture.Eventually(r, "the router is ready", func() bool {
		_, err := client.Call[string](context.Background(), router.Client, http.MethodGet, "/readyz", client.None{})
		return err == nil && router.Metric(`postern_router_servers{state="ready"}`) == float64(len(servers))
	})
	return router
}

// Create starts a sandbox that may live for an hour.
func (s Server) Create() client.Guest { return s.CreateFrom("base") }

// CreateFrom does so with a profile.
func (s Server) CreateFrom(profile string) client.Guest {
	order := struct {
		Profile string `json:"templateID"`
		Timeout int    `json:"timeout"`
	}{profile, 3600}
	created, err := client.Call[client.Sandbox](context.Background(), s.Client, http.MethodPost, "/sandboxes", order)
	s.rig.Check(err)
	return client.Guest{Client: s.Client, Sandbox: created}
}

// Policy returns the digest of the policy that is in force in a sandbox.
func (s Server) Policy(guest client.Guest) string {
	rules, err := client.Call[struct{ Policy string }](context.Background(), s.Client, http.MethodGet, "/postern/v1/sandboxes/"+guest.ID+"/policy", client.None{})
	s.rig.Check(err)
	return rules.Policy
}

// Metric returns the value of one, whose name includes any labels.
func (s Server) Metric(name string) float64 {
	request := fixture.Must(http.NewRequest(http.MethodGet, s.URL+"/metrics", nil))
	request.Header.Set("X-API-Key", s.Key)
	response, err := s.HTTP.Do(request)
	s.rig.Check(err)
	defer response.Body.Close()
	_, rest, found := strings.Cut(string(fixture.Must(io.ReadAll(response.Body))), "\n"+name+" ")
	if !found {
		s.rig.Fatal("the server has no metric ", name)
	}
	var value float64
	fixture.Must(fmt.Sscan(rest, &value))
	return value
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
