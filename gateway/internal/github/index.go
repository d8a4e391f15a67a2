// Package github finds which repository an opaque id or a signed URL belongs to.
// It learns that from the answers to a sandbox's allowed requests, and never from
// the form of an id, which a guest could forge.
package github

import (
	"crypto/sha256"
	"encoding/hex"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"postern/gateway/internal/memory"
)

const (
	maxEntries = 4096
	// entryCost covers a digest, the longest name of a repository, and a place in the list and the map.
	entryCost = 512
)

// A kind keeps apart keys that GitHub would not take for each other.
type kind string

const (
	nodeID       kind = "node"
	repoNumber   kind = "number"
	downloadLink kind = "download"
	uploadLink   kind = "upload"
)

// An Entry is one thing that an answer has said. A signed URL is a secret, so only a digest is kept.
type Entry struct {
	SHA256 string `json:"sha256"`
	Repo   string `json:"repo"`
}

// An Index holds the entries that one sandbox has used last. A nil one knows nothing.
type Index struct {
	lease *memory.Lease

	mu    sync.Mutex
	repos *simplelru.LRU[string, string]
}

// NewIndex returns one that starts with entries, and charges what it holds to lease.
func NewIndex(lease *memory.Lease, entries []Entry) *Index {
	repos, _ := simplelru.NewLRU[string, string](maxEntries, nil) // It fails only for a size below 1.
	x := &Index{lease: lease, repos: repos}
	for _, entry := range entries {
		x.add(entry)
	}
	return x
}

// Close gives the memory back.
func (x *Index) Close() { x.lease.Close() }

// Entries has the oldest first.
func (x *Index) Entries() (entries []Entry) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, key := range x.repos.Keys() {
		repo, _ := x.repos.Peek(key)
		entries = append(entries, Entry{key, repo})
	}
	return entries
}

func digest(of kind, key string) string {
	sum := sha256.Sum256([]byte(string(of) + " " + key))
	return hex.EncodeToString(sum[:])
}

func (x *Index) learn(of kind, key, repo string) { x.add(Entry{digest(of, key), repo}) }

// add never waits for memory: where there is none, the oldest entry makes room.
func (x *Index) add(entry Entry) {
	x.mu.Lock()
	defer x.mu.Unlock()
	hasRoom := x.repos.Contains(entry.SHA256) || x.repos.Len() == maxEntries
	if !hasRoom {
		hasRoom = x.lease.TryTake(memory.Optional, entryCost)
	}
	if !hasRoom {
		_, _, hasRoom = x.repos.RemoveOldest()
	}
	if hasRoom {
		x.repos.Add(entry.SHA256, entry.Repo)
	}
}

// repoOf returns "" for what is not known.
func (x *Index) repoOf(of kind, key string) string {
	if x == nil {
		return ""
	}
	sum := digest(of, key)
	x.mu.Lock()
	defer x.mu.Unlock()
	repo, _ := x.repos.Get(sum)
	return repo
}
