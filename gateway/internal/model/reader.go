package model

import (
	"bytes"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

const (
	maxName = 200
	// audioBytesPerToken is for the base64 of the realtime APIs' sound: 64 KB and some 25 tokens a second.
	audioBytesPerToken = 2560
)

// A reader gathers what the values of an answer say about its call.
type reader struct {
	model  string
	tools  toolList
	report report
	// unreported is the output since the provider last counted it.
	unreported outputSize
	// finality is of the latest usage object.
	finality finality

	hasEvents    bool
	hasResults   bool
	hasError     bool
	hasEnded     bool
	isBackground bool

	event eventState
	// last is the kind of the latest whole event.
	last eventKind
	// The block and the iteration that are being read.
	block       blockState
	iteration   counts
	inIteration bool
	isUncounted bool
}

// A finality says how much of a call a usage object covers.
type finality uint8

const (
	noUsage finality = iota
	// inputOnly has no count of the output, or only a first one.
	inputOnly
	// soFar covers the output up to its event. More may follow.
	soFar
	final
)

type eventState struct {
	kind      eventKind
	generated int64
	hasMedia  bool
	// hasCount and hasOutput are of the usage object that is being read.
	hasCount, hasOutput bool
	countsOutput        bool
	item                blockState
}

// An eventKind groups the types of event that matter here.
type eventKind uint8

const (
	otherEvent eventKind = iota
	itemAdded
	audioDelta
	callBegan
	callEnded
	// messageAnswered is a reply to a WebSocket message that starts no call.
	messageAnswered
)

func kindOf(eventType []byte) eventKind {
	switch string(eventType) {
	case "response.output_item.added":
		return itemAdded
	case "response.audio.delta", "response.output_audio.delta":
		return audioDelta
	case "response.created":
		return callBegan
	case "response.completed", "response.incomplete", "response.failed", "response.done":
		return callEnded
	case "error", "response.steer.accepted", "response.steer.failed":
		return messageAnswered
	}
	return otherEvent
}

// An outputSize measures what a model wrote.
type outputSize struct{ bytes, pieces int64 }

// tokens is an estimate. Each piece of a stream has at least one.
func (o outputSize) tokens() int64 { return max(tokensOfSize(o.bytes), o.pieces) }

// isModel reports whether the answer is recognisably a model's.
func (r *reader) isModel() bool { return r.finality != noUsage || r.model != "" && r.hasResults }

func (r *reader) addGenerated(size int) { r.event.generated += int64(size) }

func (r *reader) beginObject(f field) {
	switch f {
	case usageObject, earlyUsageObject, geminiUsageObject:
		r.event.hasCount, r.event.hasOutput = false, false
	case iterationObject:
		r.iteration = counts{}
		r.inIteration, r.isUncounted = true, false
	case blockObject, itemObject:
		r.block = blockState{}
	case errorObject:
		r.hasError = true
	case mediaObject:
		r.event.hasMedia = true
	}
}

func (r *reader) beginArray(f field) {
	switch f {
	case resultList:
		r.hasResults = true
	case iterationList:
		r.report.iterations, r.report.uncounted = tokens{}, tokens{}
	}
}

func (r *reader) endObject(f field) {
	switch f {
	case eventObject:
		r.hasEvents = true
		r.endEvent()
	case usageObject:
		r.endUsage(final)
	case earlyUsageObject:
		r.endUsage(inputOnly)
	case geminiUsageObject:
		r.endUsage(soFar)
	case iterationObject:
		r.report.addIteration(&r.iteration, r.isUncounted)
		r.inIteration = false
	case blockObject:
		r.tools.add(r.block.tool())
	case itemObject:
		r.event.item = r.block
	}
}

func (r *reader) endUsage(covers finality) {
	r.report.update()
	// Some servers fill the events before the last with zeros.
	if !r.event.hasCount {
		return
	}
	if !r.event.hasOutput {
		covers = inputOnly
	}
	r.finality = covers
	r.event.countsOutput = covers != inputOnly
}

func (r *reader) endEvent() {
	e := &r.event
	// An item comes again when it is done.
	if e.kind == itemAdded {
		r.tools.add(e.item.tool())
	}
	if e.kind == audioDelta {
		e.generated /= audioBytesPerToken / bytesPerToken
	}
	if e.countsOutput {
		r.unreported = outputSize{}
	} else if e.generated > 0 || e.hasMedia {
		r.unreported.bytes += e.generated
		r.unreported.pieces++
	}
	r.last = e.kind
	r.inIteration = false
	*e = eventState{}
}

func (r *reader) setNumber(f field, text []byte) {
	if f == noField || f >= numberFields {
		return
	}
	// A number that is out of range comes back as an infinity, and one that is malformed as 0.
	number, _ := strconv.ParseFloat(string(text), 64)
	count := int64(min(max(number, 0), maxTokens))
	r.event.hasCount = r.event.hasCount || count > 0
	if r.inIteration {
		r.iteration[f] = count
		return
	}
	r.event.hasOutput = r.event.hasOutput || f == output
	r.report.counts[f] = count
}

func (r *reader) setTrue(f field) {
	if f == isBackground {
		r.isBackground = true
	}
}

// setString takes a string as it is written, without its quotes.
func (r *reader) setString(f field, text []byte) {
	switch f {
	case eventType:
		r.event.kind = kindOf(text)
	case modelName:
		if len(text) > 0 && string(text) != r.model {
			r.model = decodeName(text)
		}
	case finishReason:
		r.hasEnded = true
	case iterationType:
		r.isUncounted = string(text) == "compaction" || string(text) == "advisor_message"
	case blockType:
		r.block.setType(text)
	case blockName:
		r.block.name = decodeName(text)
	case toolName:
		r.tools.add(decodeName(text))
	}
}

func decodeName(text []byte) string {
	if bytes.IndexByte(text, '\\') >= 0 {
		// If the name was cut within an escape, what came before that is returned.
		text, _ = jsontext.AppendUnquote(nil, `"`+string(text)+`"`)
	}
	return strings.ToValidUTF8(string(text[:min(len(text), maxName)]), "")
}
