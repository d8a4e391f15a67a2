package audit

import (
	"fmt"
	"time"
)

// A State says what became of a stream.
type State string

// The states.
const (
	// Sealed is whole, from its start (or its last trim) to its seal.
	Sealed State = "sealed"
	// Unsealed is a stream whose writer is gone, as after a crash.
	Unsealed State = "unsealed"
	// Running is an unsealed stream that a process on this host still writes.
	Running State = "running"
	// Pruned was removed, and a signed entry in the ledger says so.
	Pruned State = "pruned"
	// Altered differs from what was written.
	Altered State = "altered"
)

// A StreamReport is what [Verify] found out about one stream.
type StreamReport struct {
	Sandbox string `json:"sandbox"`
	State   State  `json:"state"`
	// Key is the public key that signs it, in hex.
	Key string `json:"key"`
	// Records is the seq of its last sound record. Signatures cover those up to
	// Vouched, and those up to Removed were pruned.
	Records uint64 `json:"records"`
	Vouched uint64 `json:"vouched"`
	Removed uint64 `json:"removed,omitempty"`
	// Lost counts the records that its writer failed to write.
	Lost int64 `json:"lost,omitempty"`
	// Opened is when it began, and Last is the time of its last sound record.
	// For a pruned stream that is the time of its seal, or else of its removal.
	Opened time.Time `json:"opened"`
	Last   time.Time `json:"last"`
}

// A Finding is something wrong at one place in a folder.
type Finding struct {
	// File is relative to the folder. Record is a seq, or 0 for the whole file.
	File    string `json:"file"`
	Record  uint64 `json:"record,omitempty"`
	Message string `json:"message"`
}

func (f Finding) String() string {
	if f.Record == 0 {
		return f.File + ": " + f.Message
	}
	return fmt.Sprintf("%s: record %d: %s", f.File, f.Record, f.Message)
}

// A Report is the result of [Verify]. A folder is intact if Alterations,
// Unfinished and UnknownKeys are all empty.
type Report struct {
	Streams []StreamReport `json:"streams"`
	// Alterations show that the folder is not as it was written. A stream is
	// read only up to its first one.
	Alterations []Finding `json:"alterations"`
	// Unfinished lists what no signature covers, and a crash can explain.
	Unfinished []Finding `json:"unfinished"`
	// UnknownKeys, in hex, signed part of the folder and are not trusted.
	UnknownKeys []string `json:"unknown_keys"`
	// Entries counts the ledger's entries.
	Entries uint64 `json:"ledger_entries"`
}
