package protocol_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"postern/gateway/registry/internal/protocol"
	"postern/test/want"
)

// Each request is METHOD PATH AGENT.
var requests = map[string]string{
	"GET greet npm/10":                               "npm metadata greet ",
	"GET greet curl/8":                               "",
	"GET @a/b/-/b-1.0.0-rc.1.tgz curl/8":             "npm download @a/b 1.0.0-rc.1",
	"PUT greet npm/10":                               "npm publish greet ",
	"GET -/v1/search npm/10":                         "npm other  ",
	"GET simple/Greet_Ing/ curl/8":                   "pypi metadata greet-ing ",
	"GET packages/ab/a_b-1.0-py3-none-any.whl pip/2": "pypi download a-b 1.0",
	"POST legacy/ twine/5":                           "pypi publish  ",
	"GET a.example/!big/@v/v1.2.3.zip curl/8":        "go download a.example/Big v1.2.3",
	"GET se/rd/serde cargo/1":                        "cargo metadata serde ",
	"GET api/v1/crates/serde/1.0.0/download curl/8":  "cargo download serde 1.0.0",
	"PUT api/v1/crates/new cargo/1":                  "cargo publish  ",
	"GET org/a/b/1.0/b-1.0-sources.jar curl/8":       "maven download org.a:b 1.0",
	"PUT org/a/b/1.0/b-1.0.jar curl/8":               "maven publish org.a:b 1.0",
	"GET pool/main/c/curl/curl_7.8-1_amd64.deb apt":  "apt download curl 7.8-1",
	"GET v2/a/b/manifests/latest curl/8":             "oci metadata a/b latest",
	"POST v2/a/blobs/uploads/ curl/8":                "oci publish  ",
	"DELETE v2/a/manifests/latest curl/8":            "oci other a latest",
}

func TestFactsAreTheSameUnderAnyProductsPrefix(t *testing.T) {
	for request, described := range requests {
		for _, prefix := range []string{"", "artifactory/api/x/remote/", "artifactory/libs/", "repository/proxy/"} {
			fields, got := strings.Fields(request), ""
			if fact := protocol.Describe(fields[0], strings.Split(prefix+fields[1], "/"), false, http.Header{"User-Agent": {fields[2]}}); fact != nil {
				got = fmt.Sprint(fact.Ecosystem, " ", fact.Operation, " ", fact.Name, " ", fact.Version)
			}
			want.Equal(t, prefix+request+": "+got, prefix+request+": "+described)
		}
	}
}

func FuzzNoReadHoldsAURL(f *testing.F) {
	for request := range requests {
		f.Add(strings.Fields(request)[1])
	}
	f.Fuzz(func(t *testing.T, path string) {
		for _, p := range protocol.All {
			if p.Read(path) != nil {
				want.Lacks(t, path, ":/", "//", "?", `\`, "%")
			}
		}
	})
}

func TestSpellingsOfAPythonVersion(t *testing.T) {
	for normal, spellings := range map[string]string{
		"1": "1.0 v1.0.0 0!01", "10": "10.0", "2024.1.2": "2024.01.02", "1rc1": "1.0-RC1 1.0.0c1 1.pre.1", "1a0": "1.0alpha",
		"1.post2": "1.0-2 1.0.rev2 1_post_02", "1.dev0": "1.0-dev", "2!1b2.post0.dev30": "2!1.0beta2.post.dev30",
		"2.5+cpu.cxx11": "2.5.0+CPU-cxx11 2.5+cpu_cxx11", "2013b-x": "2013B-x",
	} {
		for spelling := range strings.FieldsSeq(spellings) {
			want.Equal(t, protocol.PyPIVersion(spelling), normal)
		}
	}
}
