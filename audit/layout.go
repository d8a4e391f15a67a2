package audit

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// The names inside a folder. Only streams end in streamSuffix, so that a glob
// finds records and nothing else.
const (
	streamSuffix = ".jsonl"
	partMarker   = ".part"
	ledgerName   = "ledger"
	policiesName = "policies"
	bodiesName   = "bodies"
	// cursorsName has a folder for each collector, with files named after streams.
	cursorsName = "cursors"
)

var sandboxPattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,127}$`)

func checkSandbox(id string) error {
	if !sandboxPattern.MatchString(id) {
		return fmt.Errorf("%q cannot name a stream: use up to 128 letters, digits, - and _", id)
	}
	return nil
}

// partName names one file of a stream, counting from 1. The names sort in order.
func partName(sandbox string, part int) string {
	if part == 1 {
		return sandbox + streamSuffix
	}
	return fmt.Sprintf("%s%s%06d%s", sandbox, partMarker, part, streamSuffix)
}

// parsePartName is the reverse of partName.
func parsePartName(name string) (sandbox string, part int, ok bool) {
	stem, ok := strings.CutSuffix(name, streamSuffix)
	if !ok {
		return "", 0, false
	}
	sandbox, number, _ := strings.Cut(stem, partMarker)
	if part, err := strconv.Atoi(number); err == nil && part > 1 && partName(sandbox, part) == name {
		return sandbox, part, true
	}
	return stem, 1, true
}

// listStreams returns the parts that each stream in dir has, in order.
func listStreams(dir string) (map[string][]int, error) {
	folder, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	names, err := folder.Readdirnames(0)
	if err != nil {
		return nil, err
	}
	streams := map[string][]int{}
	for _, name := range names {
		// A glob skips hidden files too, such as those that macOS adds to a copy.
		if sandbox, part, ok := parsePartName(name); ok && name[0] != '.' {
			streams[sandbox] = append(streams[sandbox], part)
		}
	}
	for _, parts := range streams {
		slices.Sort(parts)
	}
	return streams, nil
}

// Streams maps each sandbox in a folder to the path of its first file.
func Streams(dir string) (map[string]string, error) {
	listed, err := listStreams(dir)
	paths := make(map[string]string, len(listed))
	for sandbox, parts := range listed {
		paths[sandbox] = filepath.Join(dir, partName(sandbox, parts[0]))
	}
	return paths, err
}

// folderOf returns path, or its folder if it names a file.
func folderOf(path string) string {
	if info, err := os.Stat(path); err == nil && !info.IsDir() {
		return filepath.Dir(path)
	}
	return path
}
