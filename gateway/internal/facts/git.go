package facts

import (
	"errors"
	"net/http"
	"slices"
	"strings"

	"postern/policy"
)

const (
	fetch = "fetch"
	push  = "push"
)

var gitServices = map[string]string{
	"git-upload-pack":    fetch,
	"git-upload-archive": fetch,
	"git-receive-pack":   push,
}

// Git describes a request of git's smart HTTP protocol from its URL, and returns
// nil for any other, LFS and the dumb protocol included. A request that only a
// lenient server would take for git has its operation but no repository, so a
// rule that allows one repository does not match it; [CheckGit] refuses it.
func Git(method string, segments []string, query map[string][]string) *policy.Git {
	git, _ := parseGitURL(method, segments, query)
	return git
}

// CheckGit refuses a request that some servers would take for git and others
// not. Call it whenever policy reads input.git.
func CheckGit(method string, segments []string, query map[string][]string) error {
	if git, regular := parseGitURL(method, segments, query); git != nil && !regular {
		return errors.New("this looks like a git request, but git would not spell it so: use the repository's plain URL, with no query")
	}
	return nil
}

func parseGitURL(method string, segments []string, query map[string][]string) (git *policy.Git, regular bool) {
	if len(segments) == 0 {
		return nil, false
	}
	var operation string
	var repo []string
	n := len(segments)
	if method == http.MethodGet || method == http.MethodHead {
		operation = discoveryOperation(segments, query)
		service := query["service"]
		if operation != "" && n >= 2 {
			repo = segments[:n-2]
			regular = method == http.MethodGet && segments[n-2] == "info" && segments[n-1] == "refs" &&
				len(query) == 1 && len(service) == 1 && gitServices[service[0]] != ""
		}
	} else {
		operation = serviceOperation(looseTail(segments, 1))
		repo = segments[:n-1]
		regular = method == http.MethodPost && gitServices[segments[n-1]] != "" && len(query) == 0
	}
	if operation == "" {
		return nil, false
	}
	git = &policy.Git{Operation: operation, Refs: []policy.GitRef{}}
	// A server that decodes twice, or stops at one of these, sees another path.
	name := strings.Join(repo, "/")
	regular = regular && !strings.ContainsFunc(name, func(r rune) bool { return r < ' ' || strings.ContainsRune("?#%", r) })
	if regular {
		git.Repo = strings.Trim(strings.TrimSuffix(strings.Trim(lowerASCII(name), "/"), ".git"), "/")
	}
	return git, regular
}

// discoveryOperation returns the strongest operation that any server might read.
func discoveryOperation(segments []string, query map[string][]string) (operation string) {
	if len(query) == 0 || !strings.HasPrefix(looseTail(segments, 2), "info/refs") {
		return ""
	}
	for name, values := range query {
		for _, service := range values {
			if found := serviceOperation(fold(service)); found != "" && operation != push && strings.HasPrefix(fold(name), "service") {
				operation = found
			}
		}
	}
	return operation
}

// serviceOperation ignores a suffix, as routers do that take ".json" for a format.
func serviceOperation(name string) string {
	for service, operation := range gitServices {
		if strings.HasPrefix(name, service) {
			return operation
		}
	}
	return ""
}

// looseTail joins the last n segments that are not empty, with case folded.
func looseTail(segments []string, n int) string {
	var tail []string
	for _, segment := range slices.Backward(segments) {
		if segment != "" && len(tail) < n {
			tail = append(tail, fold(segment))
		}
	}
	slices.Reverse(tail)
	return strings.Join(tail, "/")
}

// lowerASCII leaves alone the other letters whose lower case is in ASCII.
func lowerASCII(s string) string {
	lower := []byte(s)
	for i, c := range lower {
		if 'A' <= c && c <= 'Z' {
			lower[i] += 'a' - 'A'
		}
	}
	return string(lower)
}
