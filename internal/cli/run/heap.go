package run

import "os"

// ballast is never touched, so it takes no memory. It lets a small heap gather that
// much more garbage between collections, which would otherwise come every few hundred requests.
var ballast []byte

func spaceCollections() {
	if os.Getenv("GOGC") == "" && ballast == nil {
		ballast = make([]byte, 12<<20)
	}
}
