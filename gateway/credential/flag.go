package credential

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"postern/dns/hostname"
	"postern/gateway/credential/internal/secret"
)

// ParseSecret reads NAME@HOST[:PORT]: the guest's $NAME is a placeholder for
// the host's. Its errors repeat nothing that could be a pasted secret.
func ParseSecret(flag string) (name string, spec Spec, err error) {
	name, host, ok := strings.Cut(strings.TrimSpace(flag), "@")
	if !ok || host == "" {
		return "", Spec{}, errors.New("a secret needs the host that may receive it: write NAME@HOST, as in GITHUB_TOKEN@api.github.com")
	}
	if !secret.IsVariableName(name) {
		return "", Spec{}, errors.New("the part before @ is the name of an environment variable, never its value: export NAME, then write NAME@HOST with no $")
	}
	pattern, err := hostname.ParsePattern(host)
	if err != nil {
		if _, isSet := os.LookupEnv(name); !isSet {
			// The whole flag may be a password that has an @ in it.
			return "", Spec{}, errors.New("the part after @ is not a host: write NAME@HOST or NAME@HOST:PORT")
		}
		return "", Spec{}, fmt.Errorf("the host of %s: %w", name, err)
	}
	return name, Spec{Hosts: []hostname.Pattern{pattern}, From: "env:" + name, Env: name}, nil
}
