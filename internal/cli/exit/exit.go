// Package exit lets a command choose the status of the process.
package exit

import "strconv"

// Error ends the process with Code, after printing Err if there is one.
type Error struct {
	Code int
	Err  error
}

func (e Error) Error() string {
	if e.Err == nil {
		return "exit status " + strconv.Itoa(e.Code)
	}
	return e.Err.Error()
}

func (e Error) Unwrap() error { return e.Err }
