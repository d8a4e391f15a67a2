//go:build linux

package main

import (
	"context"
	"fmt"
	"net/http"
	"syscall"
	"time"

	"postern/internal/server/client"
	"postern/test/rig"
)

type buildStep struct {
	Type string   `json:"type"`
	Args []string `json:"args"`
}

// templates gives each round steps of its own, so that its first build finds none of them in the cache.
func (b bench) templates() {
	flags, name := guest()
	s := b.Serve(allowFlags + flags)
	defer s.Stop(syscall.SIGKILL)
	var first, second []float64
	for round := range *rounds {
		template := fmt.Sprint("bench-", time.Now().UnixNano())
		steps := []buildStep{
			{"ENV", []string{"ROUND", template}},
			{"RUN", []string{"head -c 20M /dev/zero >~/data"}},
			{"RUN", []string{fmt.Sprint("echo ", round, " >~/round")}},
		}
		first = append(first, milliseconds(func() { b.build(s, template, steps) }))
		second = append(second, milliseconds(func() { b.build(s, template, steps) }))
	}
	header("A template of three steps, in ms", "First build", "Second build", "The second's share of the first")
	row(name, figure(median(first)), figure(median(second)), figure(100*median(second)/median(first))+"%")
}

// build makes the calls that the SDKs do, and returns once the template is ready.
func (b bench) build(s rig.Server, name string, steps []buildStep) {
	ctx := context.Background()
	ids, err := client.Call[struct{ TemplateID, BuildID string }](ctx, s.Client, http.MethodPost, "/v3/templates", map[string]string{"name": name})
	b.Check(err)
	path := "/templates/" + ids.TemplateID + "/builds/" + ids.BuildID
	recipe := struct {
		From  string      `json:"fromImage"`
		Steps []buildStep `json:"steps"`
	}{"e2bdev/base", steps}
	_, err = client.Call[client.None](ctx, s.Client, http.MethodPost, "/v2"+path, recipe)
	b.Check(err)
	for {
		build, err := client.Call[struct {
			Status string
			Reason struct{ Message string }
		}](ctx, s.Client, http.MethodGet, path+"/status", client.None{})
		b.Check(err)
		switch build.Status {
		case "ready":
			return
		case "error":
			b.Fatal(build.Reason.Message)
		}
		time.Sleep(10 * time.Millisecond)
	}
}
