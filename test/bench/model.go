//go:build linux

package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"postern/audit"
	"postern/test/fixture"
	"postern/test/rig"
)

const (
	modelHost     = "api.anthropic.com"
	modelPath     = "/v1/messages"
	modelCallSize = 540_000
)

var modelCall = rig.Load{Host: modelHost, Path: modelPath, BodyFile: "call.json", Size: int64(len(fixture.ConversationAnswer)), Connections: 1}

func budgetPolicy(tokens int) string {
	return fmt.Sprintf(`package postern.http

import data.postern.lib.budget
import data.postern.lib.model

allow if model.anthropic("https://%s")

allow if {
	input.origin == "https://%s"
	input.method == "GET"
}

deny contains reason if some reason in budget.exceeded({"tokens": %d})
`, modelHost, host, tokens)
}

func modelFiles() fixture.Files {
	call := string(fixture.Conversation(modelCallSize))
	return fixture.Files{
		"call.json":         call,
		"search.json":       strings.Replace(call, `"tools":[`, `"tools":[{"type":"web_search_20250305","name":"web_search"},`, 1),
		"budget.rego":       budgetPolicy(1e15),
		"small-budget.rego": budgetPolicy(fixture.AnswerTokensIn),
	}
}

// checkBudgetPolicy ends the run unless the policy that is measured reads the body and spends its budget.
func (b bench) checkBudgetPolicy() {
	const address = "127.0.0.1:4101"
	d, caFile := b.proxy("--config postern.yaml --policy small-budget.rego", address)
	defer d.Stop(syscall.SIGKILL)
	for _, step := range []struct {
		what, file string
		refused    bool
	}{
		{"a call with a tool that the provider runs", "search.json", true},
		{"a call within the budget", "call.json", false},
		{"a call past the budget", "call.json", true},
	} {
		load := modelCall
		load.Via = address
		load.Connect = true
		load.CAFile = caFile
		load.BodyFile = b.Path(step.file)
		failure := load.Run().Failure
		if step.refused && !strings.HasPrefix(failure, "403") || !step.refused && failure != "" {
			b.Fatal("the run is invalid, since ", step.what, " had the wrong outcome: ", failure)
		}
	}
}

// modelRecords sums up what a log says about model calls.
type modelRecords struct {
	// counted is how many results have the tokens that the origin reported.
	counted int
	// decisionSize and resultSize are the bytes of the largest records.
	decisionSize, resultSize int
}

func (b bench) readModelRecords(dir string) (found modelRecords) {
	for _, path := range fixture.Must(filepath.Glob(filepath.Join(dir, "*.jsonl"))) {
		file := fixture.Must(os.Open(path))
		lines := bufio.NewScanner(file)
		lines.Buffer(nil, audit.MaxRecord)
		for lines.Scan() {
			line := lines.Bytes()
			if bytes.Contains(line, []byte(modelPath)) {
				found.decisionSize = max(found.decisionSize, len(line)+1)
			}
			if !bytes.Contains(line, []byte(`"tokens_in"`)) {
				continue
			}
			var record audit.Record
			b.Check(json.Unmarshal(line, &record))
			if record.TokensIn == fixture.AnswerTokensIn && record.TokensOut == fixture.AnswerTokensOut && record.BytesOut == modelCallSize {
				found.counted++
				found.resultSize = max(found.resultSize, len(line)+1)
			}
		}
		b.Check(lines.Err())
		file.Close()
	}
	return found
}

// printModelRecords ends the run unless every model call was counted. The gateways must have stopped.
func (b bench) printModelRecords(all []*entrant) {
	fmt.Println()
	header("A model call's records", "Calls, all with their tokens counted", "Bytes of the decision", "Bytes of the result")
	for _, e := range all {
		if !e.isPostern() {
			continue
		}
		found := b.readModelRecords(b.auditDir(e.address))
		if found.counted != e.modelCalls {
			b.Fatal("the run is invalid, since ", e.name, " counted the tokens of ", found.counted, " calls out of ", e.modelCalls)
		}
		row(e.name, strconv.Itoa(found.counted), figure(float64(found.decisionSize)), figure(float64(found.resultSize)))
	}
}
