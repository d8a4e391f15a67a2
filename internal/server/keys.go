//go:build linux

package server

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/semaphore"

	"postern/internal/config"
	"postern/internal/fleet"
	"postern/internal/server/template"
	"postern/internal/text"
)

const (
	keyVariable = "POSTERN_API_KEY"
	// operatorKey is the name of the key in that variable.
	operatorKey = "default"
	shortestKey = 20
	makeKey     = "make one with `echo e2b_$(openssl rand -hex 20)`"
)

// A caller is the holder of one API key.
type caller struct {
	name string
	config.Key
	templates *template.Catalog
	// shared is unused without a store.
	shared sharedByKey

	// bodies and logReaders keep one key from taking the server's memory.
	bodies     *semaphore.Weighted
	logReaders slots
	// reportMu makes counting a sandbox's reports and adding one a single step.
	reportMu sync.Mutex
	// board sees only this key's sandboxes.
	board sharedBoard
}

func newCaller(name string, key config.Key, maxSandboxes int) *caller {
	c := &caller{name: name, Key: key, bodies: semaphore.NewWeighted(maxBodies)}
	c.logReaders.limit = max(leastLogReaders, 2*int64(maxSandboxes))
	return c
}

// A keyring is looked up by digest, so that its timing tells nothing of a key.
type keyring map[[sha256.Size]byte]*caller

func readKeys(options config.Options, profiles []string) (keyring, error) {
	all := map[string]*config.Key{}
	if os.Getenv(keyVariable) != "" {
		all[operatorKey] = &config.Key{From: "env:" + keyVariable, Profiles: profiles}
	}
	maps.Copy(all, options.Serve.Keys)
	if len(all) == 0 {
		return nil, errors.New("the server never runs without an API key: " + makeKey + ", and set " + keyVariable)
	}
	ring := keyring{}
	for name, key := range all {
		value, err := readKey(key.From, options.Credentials.Dir)
		unknown := slices.IndexFunc(key.Profiles, func(p string) bool { return !slices.Contains(profiles, p) })
		switch digest := sha256.Sum256([]byte(value)); {
		case err != nil:
			return nil, fmt.Errorf("key %s: %w", name, err)
		case len(value) < shortestKey:
			return nil, fmt.Errorf("key %s is missing, or has fewer than %d characters: %s", name, shortestKey, makeKey)
		case len(key.Profiles) == 0 || unknown >= 0:
			return nil, fmt.Errorf("key %s: list under `profiles` some of %s", name, strings.Join(profiles, ", "))
		case ring[digest] != nil:
			return nil, fmt.Errorf("keys %s and %s are the same: give each its own", name, ring[digest].name)
		default:
			ring[digest] = newCaller(name, *key, options.Serve.MaxSandboxes)
		}
	}
	return ring, nil
}

func readKey(from, dir string) (string, error) {
	if variable, ok := strings.CutPrefix(from, "env:"); ok {
		return strings.TrimSpace(os.Getenv(variable)), nil
	}
	path, ok := strings.CutPrefix(from, "file:")
	if !ok {
		return "", errors.New("`from` is env:NAME or file:PATH, never the key itself")
	} else if !filepath.IsAbs(path) {
		path = filepath.Join(dir, path)
	}
	content, err := os.ReadFile(path)
	return strings.TrimSpace(string(text.Clean(content))), err
}

// find returns nil for a request with no good key.
func (k keyring) find(r *http.Request) *caller { return k.holder(fleet.APIKey(r)) }

func (k keyring) holder(key string) *caller { return k[sha256.Sum256([]byte(key))] }

func (k keyring) named(name string) *caller {
	for _, who := range k {
		if who.name == name {
			return who
		}
	}
	return nil
}

// recorded is how the log names the holder of a key.
func recorded(keyName string) string { return "key " + keyName }
