package e2b

// Config is a program to run.
type Config struct {
	Cmd  string            `json:"cmd"`
	Args []string          `json:"args,omitempty"`
	Envs map[string]string `json:"envs,omitempty"`
	Cwd  string            `json:"cwd,omitempty"`
}

// PTY asks for a terminal.
type PTY struct {
	Size struct {
		Cols uint16 `json:"cols"`
		Rows uint16 `json:"rows"`
	} `json:"size"`
}

// NewPTY asks for a terminal of a size.
func NewPTY(rows, cols uint16) *PTY {
	var pty PTY
	pty.Size.Rows, pty.Size.Cols = rows, cols
	return &pty
}

// Start is the request of process.Process/Start.
type Start struct {
	Process Config `json:"process"`
	PTY     *PTY   `json:"pty,omitempty"`
	Tag     string `json:"tag,omitempty"`
	// Stdin is open unless it is false.
	Stdin *bool `json:"stdin,omitempty"`
	// Env is Postern's own addition, which a list of processes does not show.
	Env []string `json:"posternEnv,omitempty"`
}

// A Call is the request of any other method about one process.
type Call struct {
	Process struct {
		PID int    `json:"pid,omitempty"`
		Tag string `json:"tag,omitempty"`
	} `json:"process"`
	Input struct {
		Stdin []byte `json:"stdin,omitempty"`
		PTY   []byte `json:"pty,omitempty"`
	} `json:"input,omitzero"`
	Signal string `json:"signal,omitempty"`
	PTY    *PTY   `json:"pty,omitempty"`
}

// An Update is one message about a running process.
type Update struct {
	Event Event `json:"event"`
}

// An Event has one of its fields set.
type Event struct {
	Start     *Started  `json:"start,omitempty"`
	Data      *Output   `json:"data,omitempty"`
	End       *Ended    `json:"end,omitempty"`
	Keepalive *struct{} `json:"keepalive,omitempty"`
}

// Started is the first event.
type Started struct {
	PID int `json:"pid"`
}

// Output has one of its fields set.
type Output struct {
	Stdout []byte `json:"stdout,omitempty"`
	Stderr []byte `json:"stderr,omitempty"`
	PTY    []byte `json:"pty,omitempty"`
}

// Ended is the last event.
type Ended struct {
	ExitCode int    `json:"exitCode"`
	Exited   bool   `json:"exited"`
	Status   string `json:"status"`
	Error    string `json:"error,omitempty"`
}
