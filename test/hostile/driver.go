package hostile

import (
	"encoding/json"
	"fmt"
	"io"
)

const argument = "hostile-guest"

// Args makes a program that calls [Main] play the guest of a case. A [Driver] then tells it what to do.
func Args(program string, c Case) []string { return []string{program, argument, c.Name} }

// An Order is a line for the guest's input. It answers each with a [Report], as a line of JSON.
type Order string

// The orders.
const (
	// Look only asks for a report.
	Look Order = "look"
	// Send opens the case's connections, and goes on sending after the report.
	Send Order = "send"
	// Stop closes them.
	Stop Order = "stop"
	// Ask makes an ordinary request. It tries for a while, since the gateway may still be closing connections.
	Ask Order = "ask"
)

// A Report is what the guest has seen so far.
type Report struct {
	BytesSent, BytesReceived int64
	// Statuses counts the responses.
	Statuses map[int]int
	// Errors counts the connections and requests that failed before the guest closed them.
	Errors     int
	FirstError string `json:",omitempty"`
	// Failure says why an ordinary request was not served.
	Failure string `json:",omitempty"`
}

// Answers is how many responses have come.
func (r Report) Answers() (count int) {
	for _, n := range r.Statuses {
		count += n
	}
	return count
}

// A Driver is the test's end of a guest's input and output. The guest exits when its input ends.
type Driver struct {
	input  io.Writer
	output *json.Decoder
}

// NewDriver returns the driver of a program that was started with [Args].
func NewDriver(input io.Writer, output io.Reader) Driver {
	return Driver{input: input, output: json.NewDecoder(output)}
}

// Do returns once the guest has carried out the order.
func (d Driver) Do(order Order) (report Report, err error) {
	if _, err := fmt.Fprintln(d.input, order); err != nil {
		return report, err
	}
	if err := d.output.Decode(&report); err != nil {
		return report, fmt.Errorf("the guest gave no answer to %q: %w", order, err)
	}
	if report.Failure != "" {
		return report, fmt.Errorf("an ordinary request was not served: %s", report.Failure)
	}
	return report, nil
}
