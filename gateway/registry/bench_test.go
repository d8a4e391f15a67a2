package registry

import (
	"net/http"
	"strings"
	"testing"

	"postern/test/fixture"
)

func BenchmarkCovers(b *testing.B) {
	gates := map[string]*Gate{"none": nil, "one": fixture.Must(Open([]Spec{{Kind: "npm", URL: "https://npm.example"}}, nil))}
	for name, gate := range gates {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				gate.Covers("api.example", 443)
			}
		})
	}
}

func BenchmarkDescribe(b *testing.B) {
	header := http.Header{"User-Agent": {"Anthropic/Python 0.70.0"}, "Accept": {"application/json"}}
	for method, path := range map[string]string{http.MethodPost: "v1/messages", http.MethodGet: "static/site.min.js"} {
		b.Run(method, func(b *testing.B) {
			segments := strings.Split(path, "/")
			b.ReportAllocs()
			for b.Loop() {
				Describe(method, segments, nil, header)
			}
		})
	}
}
