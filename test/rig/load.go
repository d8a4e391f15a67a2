//go:build linux

package rig

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"

	"postern/test/fixture"
)

// A Load is a client that sends the next request as soon as it has the last answer.
type Load struct {
	// Host is asked at port 443. Via is where to connect in its place: a proxy if Connect is set.
	Host, Via string
	Connect   bool
	// CAFile is by default the system's bundle.
	CAFile string
	// Path is followed by a new number in each GET.
	Path string
	// BodyFile makes each request a POST of this JSON.
	BodyFile string
	// Size is that of the right answer's body.
	Size        int64
	Connections int
	// Reconnect takes a new connection for each request, with a full handshake.
	Reconnect bool
	// DNS asks this resolver for Host, and sends no request.
	DNS   string
	Pause time.Duration
	// Start lets several processes begin together, with their connections open.
	Start    time.Time
	Duration time.Duration
}

// A Result counts only whole answers with status 200. Any other ends the load, with Failure set.
type Result struct {
	Requests    int
	PerSecond   float64
	Median, P99 time.Duration
	Failure     string
}

var serial atomic.Int64

const commonHeader = "Host: %s\r\nUser-Agent: load/1\r\nAccept: */*\r\n"

// Run sends the load.
func (l Load) Run() (r Result) {
	// Every peer offers this key exchange, so each does the same work.
	config := &tls.Config{ServerName: l.Host, CurvePreferences: []tls.CurveID{tls.X25519}, RootCAs: x509.NewCertPool()}
	if l.CAFile == "" {
		l.CAFile = os.Getenv("SSL_CERT_FILE")
	}
	config.RootCAs.AppendCertsFromPEM(fixture.Must(os.ReadFile(l.CAFile)))
	var post []byte
	if l.BodyFile != "" {
		body := fixture.Must(os.ReadFile(l.BodyFile))
		const format = "POST %s HTTP/1.1\r\n" + commonHeader + "Anthropic-Version: 2023-06-01\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s"
		post = fmt.Appendf(nil, format, l.Path, l.Host, len(body), body)
	}
	var mu sync.Mutex
	var all []time.Duration
	var clients sync.WaitGroup
	began := time.Now()
	if !l.Start.IsZero() {
		began = l.Start
	}
	for range l.Connections {
		clients.Go(func() {
			times, err := l.client(config, post, began.Add(l.Duration))
			mu.Lock()
			defer mu.Unlock()
			all = append(all, times...)
			if err != nil {
				r.Failure = err.Error()
			}
		})
	}
	clients.Wait()
	r.Requests, r.PerSecond = len(all), float64(len(all))/time.Since(began).Seconds()
	r.Median, r.P99 = Percentile(all, 50), Percentile(all, 99)
	return r
}

// Percentile is by nearest rank.
func Percentile[V ~int64 | ~float64](values []V, p int) V {
	if len(values) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(values))[(len(values)*p+99)/100-1]
}

type session struct {
	net.Conn
	answers *bufio.Reader
}

func (l Load) client(config *tls.Config, post []byte, end time.Time) (times []time.Duration, err error) {
	var s session
	buffer := make([]byte, min(max(l.Size, 1), 256<<10))
	for first := true; err == nil && (first || time.Now().Before(end)); first = false {
		began := time.Now()
		if first || l.Reconnect {
			s, err = l.open(config)
			if err != nil {
				return times, err
			}
			_ = s.SetDeadline(end.Add(2 * time.Minute))
		}
		err = l.exchange(s, post, buffer)
		if first && !l.Start.IsZero() && err == nil {
			if time.Now().After(l.Start) {
				return nil, errors.New("it was not ready at the start")
			}
			time.Sleep(time.Until(l.Start))
			continue
		}
		times = append(times, time.Since(began))
		if l.Reconnect {
			s.Close()
		}
		time.Sleep(l.Pause)
	}
	s.Close()
	return times, err
}

func (l Load) open(config *tls.Config) (session, error) {
	if l.DNS != "" {
		conn, err := net.Dial("udp", l.DNS)
		return session{Conn: conn}, err
	}
	if l.Via == "" {
		l.Via = l.Host + ":443"
	}
	conn, err := net.Dial("tcp", l.Via)
	if err != nil {
		return session{}, err
	}
	answers := bufio.NewReader(conn)
	if l.Connect {
		fmt.Fprintf(conn, "CONNECT %s:443 HTTP/1.1\r\nHost: %[1]s:443\r\n\r\n", l.Host)
		_, err = http.ReadResponse(answers, &http.Request{Method: http.MethodConnect}) //nolint:bodyclose // The tunnel follows.
	}
	secured := tls.Client(conn, config)
	answers.Reset(secured)
	return session{secured, answers}, err
}

func (l Load) exchange(s session, post, buffer []byte) error {
	if l.DNS != "" {
		reply, _, err := new(dns.Client).ExchangeWithConn(new(dns.Msg).SetQuestion(l.Host+".", dns.TypeA), &dns.Conn{Conn: s.Conn})
		if err == nil && len(reply.Answer) == 0 {
			err = fmt.Errorf("no address: %v", reply)
		}
		return err
	}
	request := post
	if post == nil {
		request = fmt.Appendf(nil, "GET %s%d HTTP/1.1\r\n"+commonHeader+"\r\n", l.Path, serial.Add(1), l.Host)
	}
	if _, err := s.Write(request); err != nil {
		return err
	}
	response, err := http.ReadResponse(s.answers, nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	size, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, response.Body, buffer)
	if err == nil && (response.StatusCode != http.StatusOK || size != l.Size) {
		err = fmt.Errorf("%s with %d bytes: %.200q", response.Status, size, buffer)
	}
	return err
}

const loadArgument = "send-load"

// Args makes this program send the load, if it calls [Main], and print the result.
func (l Load) Args(program string) []string {
	return []string{program, loadArgument, string(fixture.Must(json.Marshal(l)))}
}

func sendLoad(order string) {
	var l Load
	if err := json.Unmarshal([]byte(order), &l); err != nil {
		panic(err)
	}
	fmt.Printf("%s\n", fixture.Must(json.Marshal(l.Run())))
}

// ParseResult reads what a load printed.
func ParseResult(printed string) (r Result) {
	if json.Unmarshal([]byte(printed), &r) != nil {
		r.Failure = printed
	}
	return r
}
