package secret

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"postern/internal/text"
)

// MaxSize limits what a source gives. It leaves room for a certificate chain.
const MaxSize = 64 << 10

// A Source gives the current value of a secret. It is safe for concurrent use.
type Source interface {
	Get(ctx context.Context) (Value, error)
}

// Open reads env:NAME, file:PATH or exec:COMMAND once, to show that it works.
// Files and commands are relative to dir, and a command's output lasts for ttl.
func Open(ctx context.Context, from, dir string, ttl time.Duration) (Source, error) {
	kind, rest, _ := strings.Cut(strings.TrimSpace(from), ":")
	rest = strings.TrimSpace(rest)
	if rest != "" {
		switch strings.ToLower(kind) {
		case "env":
			return openVariable(rest)
		case "file":
			return openFile(ctx, rest, dir)
		case "exec":
			return openCommand(ctx, rest, dir, ttl)
		}
	}
	// The text is not repeated: it may be the secret itself.
	return nil, errors.New("a source is env:NAME, file:PATH or exec:COMMAND, never the value itself")
}

// Fixed is a source that always gives value.
func Fixed(value string) Source { return variable{New(value)} }

type variable struct{ value Value }

func (v variable) Get(context.Context) (Value, error) { return v.value, nil }

func openVariable(name string) (Source, error) {
	if !IsVariableName(name) {
		return nil, errors.New("env: takes the name of a variable, never its value: write env:NAME with no $")
	}
	raw, isSet := os.LookupEnv(name)
	if !isSet {
		return nil, fmt.Errorf("$%s is not set: export it before starting Postern (sudo drops it without --preserve-env)", name)
	}
	value, err := clean([]byte(raw))
	if err != nil {
		return nil, fmt.Errorf("$%s %w", name, err)
	}
	return variable{value}, nil
}

var (
	variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]{0,127}$`)
	longWord     = regexp.MustCompile(`[A-Za-z0-9]{16,}`)
)

// IsVariableName reports whether name is the name of an environment variable,
// and not a value that a shell put in its place. Such a name is safe to print.
func IsVariableName(name string) bool {
	if !variableName.MatchString(name) {
		return false
	}
	if _, isSet := os.LookupEnv(name); isSet {
		return true
	}
	random := func(word string) bool { return strings.Trim(word, "ABCDEFGHIJKLMNOPQRSTUVWXYZ") != "" }
	if slices.ContainsFunc(longWord.FindAllString(name, -1), random) {
		return false
	}
	holdsIt := func(entry string) bool { return strings.HasSuffix(entry, "="+name) }
	return name == strings.ToUpper(name) || !slices.ContainsFunc(os.Environ(), holdsIt)
}

// clean undoes what editors and shells add: a byte order mark, UTF-16, CRLF and
// outer white space. Its errors continue a sentence that names the source.
func clean(raw []byte) (Value, error) {
	if len(raw) > MaxSize {
		return Value{}, fmt.Errorf("is larger than %d KiB: it should hold only the secret", MaxSize>>10)
	}
	plain := string(text.Clean(raw))
	if strings.ContainsRune(plain, 0) {
		return Value{}, errors.New("is not text: save it as UTF-8, and keys as PEM")
	}
	plain = strings.TrimSpace(strings.ReplaceAll(plain, "\r", "\n"))
	if plain == "" {
		return Value{}, errors.New("is empty: it should hold the secret")
	}
	return New(plain), nil
}
