package worker

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"runtime/metrics"
)

// baseBytes is what a child holds outside the Go runtime's count.
const baseBytes = 8 << 20

// IsChild reports whether a [Worker] started this process. Ask in an init
// function, so that it works in every program, and then call [Serve].
func IsChild() bool { return len(os.Args) == 1 && os.Args[0] == childName }

// Serve answers the parent's requests, of which the first is the setup. It never returns.
func Serve(answer func(request []byte) []byte) {
	// The collector works harder before the cap is near.
	debug.SetMemoryLimit(MaxMemory / 2)
	if err := limitMemory(); err != nil {
		fmt.Fprintln(os.Stderr, "cannot limit its memory:", err)
		os.Exit(1)
	}
	requests := make(chan []byte)
	go readRequests(requests)
	for request := range requests {
		reply := answer(request)
		head := binary.BigEndian.AppendUint64(nil, baseBytes+heldBytes())
		head = binary.BigEndian.AppendUint64(head, uint64(len(reply)))
		// The parent reads no further if the reply is too long.
		if _, err := os.Stdout.Write(append(head, reply[:min(len(reply), maxReplyBytes)]...)); err != nil {
			os.Exit(1)
		}
	}
}

// readRequests reads during the work too, so that the process ends as soon as its parent does.
func readRequests(requests chan<- []byte) {
	in := bufio.NewReader(os.Stdin)
	for {
		var length [8]byte
		if _, err := io.ReadFull(in, length[:]); err != nil {
			os.Exit(0)
		}
		request := make([]byte, binary.BigEndian.Uint64(length[:]))
		if _, err := io.ReadFull(in, request); err != nil {
			os.Exit(0)
		}
		requests <- request
	}
}

func heldBytes() uint64 {
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	return samples[0].Value.Uint64() - samples[1].Value.Uint64()
}
