package lockfile_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"postern/gateway/registry/internal/lockfile"
	"postern/test/want"
)

// Each sample maps to its ecosystem and packages.
var samples = map[string]string{
	`{"lockfileVersion": 3, "packages": {"": {"name": "me"}, "node_modules/x/node_modules/alias": {"name": "@a/b", "version": "1.0.0", "integrity": "sha1-AA== sha512-qw=="},
		"node_modules/git": {"version": "1.0.0", "resolved": "git+ssh://git.example/a"}}}`: "npm @a/b 1.0.0 [sha512:ab]",
	`{"lockfileVersion": 1, "dependencies": {"alias": {"version": "npm:@a/b@1.0.0", "dependencies": {"c": {"version": "2.0.0"}}}}}`:                                                "npm @a/b 1.0.0 [], c 2.0.0 []",
	"lockfileVersion: '9.0'\npackages:\n  '@a/b@1.0.0':\n    resolution: {integrity: sha512-qw==}\n":                                                                               "npm @a/b 1.0.0 [sha512:ab]",
	"lockfileVersion: 5.4\npackages:\n  /@a/b/1.0.0_c@2.0.0:\n    resolution: {}\n  /d@3.0.0(c@2.0.0):\n    resolution: {}\n":                                                      "npm @a/b 1.0.0 [], d 3.0.0 []",
	"# yarn lockfile v1\n\n\"@a/b@^1\", \"@a/b@~1.0\":\n  version \"1.0.0\"\n  integrity sha512-qw==\n  dependencies:\n    version \"9\"\n\n\"x@npm:c@2\":\n  version \"2.0.0\"\n": "npm @a/b 1.0.0 [sha512:ab], c 2.0.0 []",
	"__metadata:\n  version: 8\n\"@a/b@npm:^1\":\n  resolution: \"@a/b@npm:1.0.0\"\n\"me@workspace:.\":\n  resolution: \"me@workspace:.\"\n":                                       "npm @a/b 1.0.0 []",
	"-i https://a.example\nA_b[x]==1.0 ; python_version > '3' \\\n  --hash=sha256:AB \\\n  --hash=sha256:cd\n  # via c\n-e .\n":                                                    "pypi a-b 1.0 [sha256:ab sha256:cd]",
	"version = 1\nrequires-python = '>=3'\n[[package]]\nname = 'me'\nsource = {editable = '.'}\n[[package]]\nname = 'a'\nversion = '1.0'\nsdist = {hash = 'sha256:ab'}\n":          "pypi a 1.0 [sha256:ab]",
	"[[package]]\nname = 'A'\nversion = '1.0'\npython-versions = '*'\nfiles = [{file = 'a.whl', hash = 'sha256:ab'}]\n":                                                            "pypi a 1.0 [sha256:ab]",
	"lock-version = '1.0'\n[[packages]]\nname = 'a'\nversion = '1.0'\nwheels = [{hashes = {sha256 = 'ab'}}]\n":                                                                     "pypi a 1.0 [sha256:ab]",
	"version = 4\n[[package]]\nname = 'me'\nversion = '0.1.0'\n[[package]]\nname = 'A'\nversion = '1.0.0'\nsource = 'registry+https://a.example'\nchecksum = 'ab'\n":               "cargo a 1.0.0 [sha256:ab]",
	"---\nlockfileVersion: '9.0'\npackages:\n  pnpm@11.0.0:\n    resolution: {}\n\n---\nlockfileVersion: '9.0'\npackages:\n  a@1.0.0:\n    resolution: {}\n":                       "npm a 1.0.0 [], pnpm 11.0.0 []",
	`{"lockfileVersion": 1, "workspaces": {"": {"name": "me",},}, "packages": {"alias": ["@a/b@1.0.0", "", {"bin": {"b": "b.js"}}, "sha512-qw=="],
		"git": ["git@github:a/b#abc", {}, "a-b-abc"], "own": ["own@workspace:own"], "a/c": ["c@2.0.0", "https://a.example/c/-/c-2.0.0.tgz", {}, ""],},}`: "npm @a/b 1.0.0 [sha512:ab], c 2.0.0 []",
	`{"lockfileVersion": 1, "dependencies": {"a": {"version": "1.0.0", "resolved": false, "integrity": "sha512-qw=="}}}`:                 "npm a 1.0.0 [sha512:ab]",
	"# yarn lockfile v1\n\"own@link:own\":\n  version \"0.0.0\"\n\na@^1:\n  version \"1.0.0\"\n\n\"b@file:./b\":\n  version \"1.0.0\"\n": "npm a 1.0.0 []",
	"a.example/m v1.0.0 h1:AA=\n": "go a.example/m v1.0.0 []",
}

func TestEachFormatAsPeopleSaveIt(t *testing.T) {
	for sample, summary := range samples {
		for _, saved := range []string{sample, "\ufeff" + strings.ReplaceAll(sample, "\n", "\r\n")} {
			lock, err := lockfile.Parse([]byte(saved))
			want.NoError(t, err)
			want.Equal(t, lock.Ecosystem+" "+strings.Join(describe(lock), ", "), summary)
		}
	}
}

func TestOnlyWhatARegistryHasIsPinned(t *testing.T) {
	const pnpm = `lockfileVersion: '6.0'
packages:
  mirror.example/@a/b@1.0.0(c@2.0.0):
    resolution: {integrity: sha512-qw==, tarball: "https://mirror.example/@a/b/-/b-1.0.0.tgz"}
    name: '@a/b'
  mirror.example+8080/7z/2.0.0:
    resolution: {integrity: sha512-qw==}
    name: 7z
  /relative@3.0.0:
    resolution: {integrity: sha512-qw==, tarball: relative/-/relative-3.0.0.tgz}
  git.example/own/1repo/abc:
    resolution: {tarball: "https://git.example/own/1repo/tar.gz/abc"}
    name: own
  file:vendor/packed/1.tgz:
    resolution: {integrity: sha512-qw==, tarball: "file:vendor/packed/1.tgz"}
    name: packed
`
	const yarn = `# yarn lockfile v1
"own@https://git.example/own.git":
  version "1.0.0"
  resolved "https://git.example/own.git#abc"

a@^1:
  version "1.0.0"
  resolved "https://mirror.example/a/-/a-1.0.0.tgz"
`
	for sample, pinned := range map[string][]string{
		pnpm: {"7z 2.0.0 [sha512:ab]", "@a/b 1.0.0 [sha512:ab]", "relative 3.0.0 [sha512:ab]"},
		yarn: {"a 1.0.0 []"},
	} {
		lock, err := lockfile.Parse([]byte(sample))
		want.NoError(t, err)
		want.Equal(t, describe(lock), pinned)
	}
}

func describe(lock lockfile.Lock) (packages []string) {
	for _, p := range lock.Packages {
		packages = append(packages, fmt.Sprint(p.Name, " ", p.Version, " ", p.Hashes))
	}
	slices.Sort(packages)
	return packages
}

func TestWhatPinsNothingIsRefused(t *testing.T) {
	for sample, message := range map[string]string{
		"": "known format", `{"name": "me"}`: "not package.json", "a==1\nb>=2\n": "line 2", "a==1.*\n": "line 1", "a==1\n-r more.txt\n": "another file",
		"#!/usr/bin/env bun\nbun-lockfile-format-v0\n\x02": "--save-text-lockfile", "{\n<<<<<<< HEAD\n": "merge conflict",
		`{"lockfileVersion": 3, "pack`: "write it again", "lockfileVersion: 9\n---\n[": "as a pnpm-lock.yaml",
		`{"workspaces": {"": ` + strings.Repeat("[", 20_000): "as a bun.lock",
	} {
		_, err := lockfile.Parse([]byte(sample))
		want.Error(t, err, message)
	}
}

func FuzzParse(f *testing.F) {
	for sample := range samples {
		f.Add([]byte(sample))
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		lock, err := lockfile.Parse(content)
		want.Equal(t, err != nil || lock.Ecosystem != "", true)
	})
}
