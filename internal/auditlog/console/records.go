package console

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"

	"postern/audit"
	"postern/internal/auditlog"
	"postern/policy"
)

const (
	rowsPerPage = 200
	maxRowText  = 600
	maxShown    = 256 << 10
)

var errEnough = errors.New("enough records")

type row struct {
	Time                    time.Time
	Sandbox, Word, Text, ID string
}

func newRow(r *audit.Record) row {
	word, text := auditlog.Describe(r)
	text = strings.TrimSuffix(text, " ["+r.ID+"]")
	w := row{Time: r.Time, Sandbox: r.Sandbox, Word: strings.ToLower(word), Text: text[:min(len(text), maxRowText)]}
	if r.Kind != audit.KindGrant {
		w.ID = r.ID
	}
	return w
}

type listing struct {
	Rows []row
	// Next is how many rows the next page skips, or 0 if there is none.
	Next    int
	Summary *auditlog.Summary
}

func (c *console) each(ctx context.Context, sandbox string, visit func(*audit.Record, []byte) error) error {
	err := auditlog.Query{Dir: c.dir, Filter: auditlog.Filter{Sandboxes: strings.Fields(sandbox)}, Damaged: func(error) {}}.Each(ctx, visit)
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

// list pages through the records that hold every word of the query.
func (c *console) list(r *http.Request, sandbox string) (l listing, err error) {
	skip, _ := strconv.Atoi(r.FormValue("skip"))
	words := strings.Fields(strings.ToLower(r.FormValue("q")))
	matched := 0
	err = c.each(r.Context(), sandbox, func(record *audit.Record, _ []byte) error {
		if record.Kind == audit.KindCheckpoint || len(words) == 0 && record.Kind == audit.KindDNS && record.Decision == audit.Allow {
			return nil
		}
		next := newRow(record)
		shown := strings.ToLower(next.Sandbox + " " + next.Word + " " + next.Text + " " + record.ID)
		for _, word := range words {
			if !strings.Contains(shown, word) {
				return nil
			}
		}
		matched++
		if len(l.Rows) == rowsPerPage {
			l.Next = matched - 1
			return errEnough
		} else if matched > skip {
			l.Rows = append(l.Rows, next)
		}
		return nil
	})
	return l, err
}

func (c *console) search(w http.ResponseWriter, r *http.Request) {
	if l, err := c.list(r, ""); err != nil {
		c.fail(w, r, http.StatusInternalServerError, err.Error())
	} else {
		render(c, w, r, "search", "Search", l)
	}
}

func (c *console) timeline(w http.ResponseWriter, r *http.Request) {
	sandbox := r.PathValue("sandbox")
	l, err := c.list(r, sandbox)
	c.state.locked(func() { l.Summary = c.state.summaries.Sandbox(sandbox).Clone() })
	switch {
	case err != nil:
		c.fail(w, r, http.StatusInternalServerError, err.Error())
	case l.Summary == nil:
		c.fail(w, r, http.StatusNotFound, "No record of that sandbox has been read yet.")
	default:
		render(c, w, r, "timeline", "Sandbox "+sandbox, l)
	}
}

// A decisionView is one decision, with the lines behind it.
type decisionView struct {
	Sandbox      string
	Rows         []row
	Record       audit.Record
	Input        string
	Explanations []explanation
}

type explanation struct {
	Name, Digest, Failure string
	Lines                 []policy.Line
}

func (c *console) decision(w http.ResponseWriter, r *http.Request) {
	d := decisionView{Sandbox: r.PathValue("sandbox")}
	err := c.each(r.Context(), d.Sandbox, func(record *audit.Record, _ []byte) error {
		if record.ID != r.PathValue("id") {
			return nil
		}
		d.Rows = append(d.Rows, newRow(record))
		if record.Kind.IsDecision() {
			d.Record = *record
		} else if record.Kind == audit.KindResult {
			return errEnough
		}
		return nil
	})
	if err != nil || d.Record.Kind == "" {
		c.fail(w, r, http.StatusNotFound, "That decision is not in this folder.")
		return
	}
	input := d.Record.Input
	if d.Record.Verdict != "" {
		input = c.explain(r.Context(), &d)
	}
	var indented bytes.Buffer
	if len(input) > maxShown || json.Indent(&indented, input, "", "  ") != nil {
		indented.Write(input[:min(len(input), maxShown)])
	}
	d.Input = indented.String()
	render(c, w, r, "decision", "Decision "+d.Record.ID, d)
}

// explain returns the reading that the policy refused, or else the first.
func (c *console) explain(ctx context.Context, d *decisionView) json.RawMessage {
	kind := policy.Kind(d.Record.Kind)
	shown := d.Record.Input
	for i, digest := range append([]string{d.Record.Policy}, d.Record.Guardrails...) {
		e := explanation{Name: "Guardrail", Digest: digest}
		if i == 0 {
			e.Name = "Policy"
		}
		p, err := c.policies.Get(ctx, digest)
		if err == nil {
			for _, reading := range auditlog.Inputs(&d.Record) {
				if decision, _ := p.DecideRecorded(ctx, kind, reading); !decision.Allow {
					shown = reading
					break
				}
			}
			e.Lines, err = p.ExplainRecorded(ctx, kind, shown)
		}
		if err != nil {
			e.Failure = err.Error()
		}
		d.Explanations = append(d.Explanations, e)
	}
	return shown
}
