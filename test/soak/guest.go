//go:build linux

package main

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"
)

// A habit is how the program in a sandbox behaves.
type habit struct {
	clients int
	pause   time.Duration
	// actions are drawn at random. Each but "lookup" and "reconnect" is the first segment of a path.
	actions []string
}

var habits = map[string]habit{
	"mixed": {4, 20 * time.Millisecond, strings.Fields("ok ok ok ok upload large stream stall reset even odd forbidden lookup reconnect")},
	"flood": {500, 0, strings.Fields("ok ok ok ok ok ok ok ok even odd forbidden forbidden forbidden lookup lookup reconnect")},
}

// act takes any answer. The origin and the log say what happened.
func (h habit) act(duration time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), duration)
	defer cancel()
	var clients sync.WaitGroup
	for i := range h.clients {
		clients.Go(func() {
			client := &http.Client{Transport: &http.Transport{ForceAttemptHTTP2: i%4 == 0, TLSClientConfig: &tls.Config{}}}
			for random := mathrand.New(mathrand.NewPCG(1, uint64(i))); ctx.Err() == nil; time.Sleep(h.pause) {
				do(ctx, client, h.actions[random.IntN(len(h.actions))])
			}
		})
	}
	clients.Wait()
}

func do(ctx context.Context, client *http.Client, action string) {
	method, body, patience := http.MethodGet, "", time.Minute
	switch action {
	case "lookup":
		_, _ = net.DefaultResolver.LookupHost(ctx, fmt.Sprint("name", mathrand.IntN(100), ".example"))
		return
	case "reconnect":
		client.CloseIdleConnections()
		return
	case "upload":
		method, body = http.MethodPost, strings.Repeat("x", 200_000)
	case "stall":
		patience = 200 * time.Millisecond
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	request, _ := http.NewRequestWithContext(ctx, method, "https://"+host+"/"+action+"/"+rand.Text(), strings.NewReader(body))
	response, err := client.Do(request)
	if err == nil {
		_, _ = io.Copy(io.Discard, response.Body)
		response.Body.Close()
	}
}
