// Package agentproto is the protocol between Postern and the agent in a guest.
//
// The agent dials the gateway once, and yamux runs over that connection. The
// host opens a stream for each request, sends the request as a frame, and
// closes the stream when it has its answer. The agent's last frame is Done or
// Failed. Only the agent decodes anything richer than a frame: what a guest
// sends is bytes of a bounded size.
package agentproto

import (
	"bytes"
	"encoding/binary"
	"encoding/gob"
	"fmt"
	"io"
	"math"
	"sync"
	"time"

	"github.com/hashicorp/yamux"
)

const (
	// Version must be the same in postern and postern-guest. Snapshots hold an agent,
	// so a release that changes it must still speak the earlier ones.
	Version = "1"
	// EnvdVersion is the release of E2B's envd whose calls the agent serves. The SDKs choose their calls by it.
	EnvdVersion = "0.6.4"
	// Port is what the agent dials at the gateway's address.
	Port = 2
	// WakeSize is the size of the datagram, to that port of the guest, that tells a restored agent to dial again.
	WakeSize = 16
	// UserHeader and DirHeader tell the agent's HTTP server who acts, and where relative paths start.
	UserHeader = "Postern-User"
	// DirHeader names the folder at which a relative path starts.
	DirHeader = "Postern-Dir"
	// MaxData bounds every frame but a request.
	MaxData = 32 << 10
	// MaxRequest bounds a request.
	MaxRequest = 64 << 20
	// InputWindow is how many Data frames a command's input may be ahead of
	// their Taken frames. Input that nobody reads thus never blocks a Signal.
	InputWindow = 16
	// ClockTolerance is how wrong a clock may be and not be set.
	ClockTolerance = 2 * time.Second

	headerSize = 5
)

// Kind says what a frame holds.
type Kind byte

// The kinds of frame.
const (
	Begin       Kind = iota + 1 // a Request
	Data                        // standard input, standard output or part of a tar
	Stderr                      // standard error
	End                         // the host has no more Data
	Taken                       // a frame of input was consumed
	Signal                      // one byte: a signal's number
	Resize                      // a Size
	CloseOutput                 // one byte: Data or Stderr, which nobody reads any more
	Done                        // success; for a command, one byte: its status
	Failed                      // an error's text
)

// Op is what a request asks for.
type Op byte

// The requests.
const (
	Hello Op = iota + 1
	Prepare
	Run
	CopyIn
	CopyOut
	Freeze // stop every process until the next Hello
	Export
	Dial        // after Done, the stream is a connection to Port
	Serve       // after Done, the stream is a connection to the agent's HTTP server
	WarmUp      // do now what Prepare will need
	CopyHomeIn  // CopyIn, to the home of User
	CopyHomeOut // CopyOut, of the Dirs below the home of User
	SetClock    // to Time
	CopyPathIn  // as Copy says
	CopyPathOut // as Copy says
	Flush       // Freeze, and make the disk whole, so that another guest can start from a copy
	AddUser     // unless User exists
)

// Request opens a stream. Each Op uses some of the fields.
type Request struct {
	Op   Op
	User string
	Time time.Time
	Seed []byte
	Port uint16
	// NoHalfClose has Dial close the whole connection once the host has no more to send.
	NoHalfClose bool

	CA        []byte
	Files     []File
	GitLogins []GitLogin
	Dirs      []string
	// GitOverHTTPS has the hosts whose SSH-style remotes git is to reach by HTTPS.
	GitOverHTTPS []string

	Args, Env []string
	Dir       string
	Terminal  bool
	Size      Size

	Copy Copy

	// Kill has Flush end every process first.
	Kill bool
	// Sudo lets the user of AddUser become root.
	Sudo bool
}

// Copy is about one file or folder, which has the name "." in its tar.
type Copy struct {
	// Path is absolute, or starts at "~/" or at the request's Dir.
	Path string
	// Name is what the copy is called if Path is a folder. If it is empty, the content goes there.
	Name   string
	IsFile bool
	// Owner, as USER[:GROUP], gets what is made. The default is the request's User.
	Owner string
}

// File is a file to put in the guest.
type File struct {
	// Path is absolute, or starts with "~/" for the user's home folder.
	Path string
	Data []byte
}

// GitLogin is what git offers when a server asks for a password.
type GitLogin struct {
	// Origin is scheme://host[:port]. The host may start with "*.".
	Origin   string
	Username string
	// Password is a placeholder, never a secret.
	Password string
}

// Size is a terminal's size in characters.
type Size struct{ Rows, Cols uint16 }

// Bytes is the content of a Resize frame.
func (s Size) Bytes() []byte {
	return binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(nil, s.Rows), s.Cols)
}

// ParseSize reverses Size.Bytes.
func ParseSize(b [4]byte) Size {
	return Size{Rows: binary.BigEndian.Uint16(b[:]), Cols: binary.BigEndian.Uint16(b[2:])}
}

// Multiplexing returns the settings for both ends. It has no timeouts, because
// a paused guest is silent for as long as its operator likes.
func Multiplexing() *yamux.Config {
	config := yamux.DefaultConfig()
	config.EnableKeepAlive = false
	config.ConnectionWriteTimeout = math.MaxInt64
	config.StreamOpenTimeout, config.StreamCloseTimeout = 0, 0
	config.MaxStreamWindowSize = 1 << 20
	config.LogOutput = io.Discard
	return config
}

// Stream carries frames. Any goroutine may send, and one may receive.
type Stream struct {
	conn     io.ReadWriter
	received []byte

	sending sync.Mutex // guards sent, and keeps a frame in one piece
	sent    []byte
}

// NewStream frames conn.
func NewStream(conn io.ReadWriter) *Stream { return &Stream{conn: conn} }

// Send writes one frame.
func (s *Stream) Send(kind Kind, data []byte) error {
	s.sending.Lock()
	defer s.sending.Unlock()
	s.sent = append(binary.BigEndian.AppendUint32(append(s.sent[:0], byte(kind)), uint32(len(data))), data...)
	_, err := s.conn.Write(s.sent)
	return err
}

// Receive reads one frame, whose data is valid until the next call.
func (s *Stream) Receive() (Kind, []byte, error) { return s.receive(MaxData) }

func (s *Stream) receive(limit uint32) (Kind, []byte, error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(s.conn, header[:]); err != nil {
		return 0, nil, err
	}
	size := binary.BigEndian.Uint32(header[1:])
	if size > limit {
		return 0, nil, fmt.Errorf("a frame of %d bytes is over the limit of %d", size, limit)
	}
	if int(size) > cap(s.received) {
		s.received = make([]byte, size)
	}
	_, err := io.ReadFull(s.conn, s.received[:size])
	return Kind(header[0]), s.received[:size], err
}

// SendRequest writes the first frame. Gob, unlike JSON, keeps arguments that are not UTF-8.
func (s *Stream) SendRequest(request Request) error {
	var encoded bytes.Buffer
	if err := gob.NewEncoder(&encoded).Encode(request); err != nil {
		return err
	}
	if encoded.Len() > MaxRequest {
		return fmt.Errorf("the request to the guest is over the limit of %d MiB", MaxRequest>>20)
	}
	return s.Send(Begin, encoded.Bytes())
}

// ReceiveRequest reads the first frame.
func (s *Stream) ReceiveRequest() (Request, error) {
	var request Request
	_, data, err := s.receive(MaxRequest)
	if err != nil {
		return request, err
	}
	return request, gob.NewDecoder(bytes.NewReader(data)).Decode(&request)
}

// Write sends p as Data frames.
func (s *Stream) Write(p []byte) (int, error) {
	for done := 0; done < len(p); done += MaxData {
		if err := s.Send(Data, p[done:min(done+MaxData, len(p))]); err != nil {
			return done, err
		}
	}
	return len(p), nil
}
