// Package lockfile reads which packages and versions a project has pinned.
package lockfile

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"postern/internal/text"
)

const maxSize = 64 << 20

// A Lock is one file.
type Lock struct {
	Ecosystem string
	Packages  []Package
	// Digest is of the file's text.
	Digest string
}

// A Package is one version from a registry. Those from git or a folder are left out.
type Package struct {
	Name, Version string
	// Hashes are ALGORITHM:HEX, each of a whole file that may be downloaded.
	Hashes []string
	URLs   []string
	// MetadataOnly marks a Go module of which only the go.mod is needed.
	MetadataOnly bool
	// AnyBuild marks a Python requirement such as ==2.5.0, which 2.5.0+cpu meets too (PEP 440).
	AnyBuild bool
	// Index is the URL of the index that uv took the package from.
	Index string
}

// Formats are told by content, since people rename these files.
var formats = []struct {
	name  string
	mark  *regexp.Regexp
	parse func([]byte) (ecosystem string, packages []Package, err error)
}{
	{"bun.lock", regexp.MustCompile(`(?s)^\s*\{.{0,200}"workspaces"\s*:\s*\{\s*""`), parseBun},
	{"package-lock.json", regexp.MustCompile(`^\s*\{`), parseNPM},
	{"pnpm-lock.yaml", regexp.MustCompile(`(?m)^lockfileVersion:`), parsePNPM},
	{"yarn.lock", regexp.MustCompile(`(?m)^__metadata:`), parseBerry},
	{"yarn.lock", regexp.MustCompile(`(?m)^# yarn lockfile v1|^  resolved "`), parseYarn},
	{"lockfile in TOML", regexp.MustCompile(`(?m)^\[\[packages?\]\]`), parseTOML},
	{"go.sum", regexp.MustCompile(`(?m)^\S+ v\S+ h1:`), parseGoSum},
	{"requirements.txt", regexp.MustCompile(`(?m)^[A-Za-z0-9][\w.\[\], -]*==`), parseRequirements},
}

var conflictMarker = regexp.MustCompile(`(?m)^<<<<<<< `)

// Read reads the lockfile at path.
func Read(path string) (Lock, error) {
	file, err := os.Open(path)
	if err != nil {
		return Lock{}, err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxSize+1))
	if err != nil {
		return Lock{}, err
	}
	if len(content) > maxSize {
		return Lock{}, fmt.Errorf("%s is larger than %d MiB", path, maxSize>>20)
	}
	lock, err := Parse(content)
	if err != nil {
		return Lock{}, fmt.Errorf("%s: %w", path, err)
	}
	return lock, nil
}

// Parse reads a lockfile's content.
func Parse(content []byte) (lock Lock, err error) {
	if bytes.HasPrefix(content, []byte("#!/usr/bin/env bun\nbun-lockfile-format")) {
		return lock, errors.New("it is Bun's binary lockfile: make a bun.lock with `bun install --save-text-lockfile --lockfile-only`")
	}
	content = text.Clean(content)
	if conflictMarker.Match(content) {
		return lock, errors.New("it has a merge conflict: resolve that first")
	}
	for _, format := range formats {
		if !format.mark.Match(content) {
			continue
		}
		lock.Digest = fmt.Sprintf("sha256:%x", sha256.Sum256(content))
		lock.Ecosystem, lock.Packages, err = format.parse(content)
		if err != nil {
			return Lock{}, fmt.Errorf("it cannot be read as a %s: %w", format.name, err)
		}
		return lock, nil
	}
	return lock, errors.New("it pins no package in a known format: name a package-lock.json, pnpm-lock.yaml, yarn.lock, bun.lock, " +
		"requirements.txt with NAME==VERSION, pylock.toml, uv.lock, poetry.lock, go.sum or Cargo.lock")
}

// damaged adds the next step to a parser's error.
func damaged(err error) error {
	return fmt.Errorf("%w: have its package manager write it again", err)
}

// fromIntegrity reads Subresource Integrity, and keeps the strongest algorithm.
func fromIntegrity(integrity string) (hashes []string, err error) {
	for _, algorithm := range []string{"sha512", "sha384", "sha256", "sha1"} {
		for entry := range strings.FieldsSeq(integrity) {
			if encoded, ok := strings.CutPrefix(entry, algorithm+"-"); ok {
				sum, err := base64.StdEncoding.DecodeString(encoded)
				if err != nil {
					return nil, fmt.Errorf("the integrity %.40q is not base64", entry)
				}
				hashes = append(hashes, algorithm+":"+hex.EncodeToString(sum))
			}
		}
		if hashes != nil {
			break
		}
	}
	return hashes, nil
}

func webURLs(candidates ...string) (urls []string) {
	for _, candidate := range candidates {
		if strings.HasPrefix(candidate, "https://") || strings.HasPrefix(candidate, "http://") {
			urls = append(urls, candidate)
		}
	}
	return urls
}
