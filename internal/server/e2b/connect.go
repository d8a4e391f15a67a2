// Package e2b has the messages of the E2B API, and the JSON framing of Connect
// RPC that its SDKs use for processes and files. A Connect library would bring
// protobuf into the guest's init, which every boot has to load.
package e2b

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"syscall"
)

// StreamType is the Content-Type of a streaming call.
const StreamType = "application/connect+json"

// MetadataHeader starts the name of each header that labels an uploaded file.
const MetadataHeader = "X-Metadata-"

// MaxMessage bounds one message.
const MaxMessage = 16 << 20

const endOfStream = 2

// A Head comes before each message of a stream: its flags, and then its size.
type Head [5]byte

// Size returns the bytes of the message that follows.
func (h Head) Size() int64 { return int64(binary.BigEndian.Uint32(h[1:])) }

// An Error is a call's failure.
type Error struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

func (e *Error) Error() string { return e.Message }

// The codes in use.
const (
	InvalidArgument  = "invalid_argument"
	Unauthenticated  = "unauthenticated"
	NotFound         = "not_found"
	AlreadyExists    = "already_exists"
	PermissionDenied = "permission_denied"
	Exhausted        = "resource_exhausted"
	Unimplemented    = "unimplemented"
	Unavailable      = "unavailable"
	DeadlineExceeded = "deadline_exceeded"
	Internal         = "internal"
)

var statuses = map[string]int{
	InvalidArgument: 400, Unauthenticated: 401, PermissionDenied: 403, NotFound: 404, AlreadyExists: 409,
	Exhausted: 507, Internal: 500, Unimplemented: 501, Unavailable: 503, DeadlineExceeded: 504,
}

// AsError gives any failure a code.
func AsError(err error) *Error {
	if coded, ok := errors.AsType[*Error](err); ok || err == nil {
		return coded
	}
	for cause, code := range map[error]string{
		fs.ErrNotExist: NotFound, fs.ErrExist: AlreadyExists, fs.ErrPermission: PermissionDenied,
		syscall.ENOSPC: Exhausted, syscall.ENOTDIR: InvalidArgument, syscall.EISDIR: InvalidArgument,
	} {
		if errors.Is(err, cause) {
			return &Error{code, err.Error()}
		}
	}
	return &Error{Internal, err.Error()}
}

// Reply answers a call that does not stream, with value unless err is set.
func Reply[T any](w http.ResponseWriter, value T, err error) {
	w.Header().Set("Content-Type", "application/json")
	if failure := AsError(err); failure != nil {
		w.WriteHeader(statuses[failure.Code])
		_ = json.NewEncoder(w).Encode(failure) // The caller may be gone.
		return
	}
	_ = json.NewEncoder(w).Encode(value)
}

// Send writes one message of a stream.
func Send[T any](w io.Writer, message T) error { return send(w, 0, message) }

// End writes the last message of a response.
func End(w io.Writer, err error) {
	_ = send(w, endOfStream, struct { // The caller may be gone.
		Error *Error `json:"error,omitempty"`
	}{AsError(err)})
}

func send[T any](w io.Writer, flags byte, message T) error {
	body, err := json.Marshal(message)
	if err == nil {
		_, err = w.Write(append(binary.BigEndian.AppendUint32([]byte{flags}, uint32(len(body))), body...))
	}
	if flusher, ok := w.(http.Flusher); ok {
		flusher.Flush()
	}
	return err
}

// Receive reads one message of a stream. At its end, the error is io.EOF or the stream's own.
func Receive[T any](r io.Reader) (message T, err error) {
	var head Head
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return message, err
	}
	size := head.Size()
	if size > MaxMessage || head[0]&^endOfStream != 0 {
		return message, &Error{InvalidArgument, fmt.Sprintf("a message is uncompressed JSON of at most %d MiB", MaxMessage>>20)}
	}
	body, err := io.ReadAll(io.LimitReader(r, size))
	if err != nil {
		return message, err
	}
	if head[0] == endOfStream {
		var end struct{ Error *Error }
		err := json.Unmarshal(body, &end)
		if err == nil && end.Error != nil {
			return message, end.Error
		}
		return message, io.EOF
	}
	if err := json.Unmarshal(body, &message); err != nil {
		return message, &Error{InvalidArgument, err.Error()}
	}
	return message, nil
}
