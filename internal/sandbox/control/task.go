package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"
)

// A Task is the inside of a running `postern run`. Each method records what it does, and for whom.
type Task interface {
	Describe() Run
	Exec(ctx context.Context, who string, command Command) (status int, err error)
	Copy(ctx context.Context, order Copy) (Receipt, error)
	Pull(ctx context.Context, who string) (Receipt, error)
}

// A Run describes a task.
type Run struct {
	ID        string    `json:"id"`
	Paused    bool      `json:"paused"`
	Started   time.Time `json:"started"`
	Command   []string  `json:"command"`
	Workspace string    `json:"workspace"`
}

// A Copy moves a file or folder. The run itself reads or writes Local, since it alone knows
// which secrets must not go in and which files must not be written.
type Copy struct {
	Who, User string
	// Local is absolute.
	Local, Remote string
	IsInward      bool
	Limit         int64
}

// A Receipt says what came out of a guest. The guest chose some of its text.
type Receipt struct {
	Dir     string
	Changes int
	// Notes name what was not written as the guest had it.
	Notes     []string
	IsPartial bool
}

func addTaskRoutes(mux *http.ServeMux, task Task) {
	mux.HandleFunc("GET /task", func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(task.Describe()) // The client may be gone.
	})
	mux.HandleFunc("POST /task/exec", func(w http.ResponseWriter, r *http.Request) { serveExec(w, r, task) })
	mux.HandleFunc("POST /task/copy", withReceipt(task.Copy))
	mux.HandleFunc("POST /task/pull", withReceipt(task.Pull))
}

func withReceipt[Order any](act func(context.Context, Order) (Receipt, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var order Order
		var receipt Receipt
		err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxMessage)).Decode(&order)
		if err == nil {
			receipt, err = act(r.Context(), order)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusConflict)
			return
		}
		_ = json.NewEncoder(w).Encode(receipt) // The client may be gone.
	}
}

// Runs lists the running tasks, oldest first.
func Runs(ctx context.Context) ([]Run, error) {
	sandboxes, err := running()
	runs, failures := make([]Run, len(sandboxes)), make([]error, len(sandboxes))
	var calls sync.WaitGroup
	for i, sandbox := range sandboxes {
		calls.Go(func() {
			answer, err := call(ctx, sandbox, http.MethodGet, "/task", struct{}{})
			if err == nil {
				err = json.Unmarshal(answer, &runs[i])
			}
			if err != nil && !errors.Is(err, ErrNotRunning) && !errors.Is(err, errNoTask) {
				failures[i] = fmt.Errorf("sandbox %s: %w", sandbox, err)
			}
		})
	}
	calls.Wait()
	runs = slices.DeleteFunc(runs, func(run Run) bool { return run.ID == "" })
	slices.SortFunc(runs, func(a, b Run) int { return a.Started.Compare(b.Started) })
	return runs, errors.Join(append(failures, err)...)
}

// CopyFiles has a running task make a copy.
func CopyFiles(ctx context.Context, sandbox string, order Copy) (Receipt, error) {
	order.Who = Operator()
	return awaitReceipt(ctx, sandbox, "/task/copy", order)
}

// Pull has a running task bring its work so far to its --out.
func Pull(ctx context.Context, sandbox string) (Receipt, error) {
	return awaitReceipt(ctx, sandbox, "/task/pull", Operator())
}

func awaitReceipt[Order any](ctx context.Context, sandbox, path string, order Order) (receipt Receipt, err error) {
	answer, err := await(ctx, sandbox, http.MethodPost, path, order)
	if err == nil {
		err = json.Unmarshal(answer, &receipt)
	}
	return receipt, err
}
