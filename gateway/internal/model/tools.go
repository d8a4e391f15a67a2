package model

import (
	"bytes"
	"cmp"
	"context"

	"postern/gateway/internal/memory"
)

const (
	maxTools = 256
	// freeTools is how many names fit in what any request may hold.
	freeTools = 64
	// toolsLease covers the longest names, and the slice as it grows.
	toolsLease = maxTools * (maxToken + 64)
)

// A toolList keeps the names of the first tools that a model called.
type toolList struct {
	ctx   context.Context
	lease *memory.Lease
	names []string
	// err is why there was no room for more.
	err error
}

func (t *toolList) add(name string) {
	if name == "" || len(t.names) == maxTools || t.err != nil {
		return
	}
	if len(t.names) == freeTools {
		t.err = t.lease.Take(t.ctx, memory.Stream, toolsLease)
	}
	if t.err == nil {
		t.names = append(t.names, name)
	}
}

// A blockState is the type and the name of a block, which come in any order.
type blockState struct {
	isCall     bool
	kind, name string
}

func (b *blockState) setType(text []byte) {
	kind, isOpenAICall := bytes.CutSuffix(text, []byte("_call"))
	b.isCall = isOpenAICall || bytes.HasSuffix(text, []byte("tool_use"))
	if isOpenAICall {
		b.kind = decodeName(kind)
	}
}

// tool returns the name of the tool that the block calls, if it calls one.
func (b *blockState) tool() string {
	if !b.isCall {
		return ""
	}
	// A tool that the provider runs has only a type.
	return cmp.Or(b.name, b.kind)
}
