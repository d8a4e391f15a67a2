package carrier_test

import (
	"bytes"
	"encoding/json"
	"net/url"
	"strings"
	"testing"

	"postern/gateway/credential/internal/carrier"
	"postern/test/want"
)

const (
	placeholder = "KEY"
	secretMark  = "s3cr3t"
	// secret holds what would end a field if it were not escaped.
	secret = secretMark + `&a=";`
)

func FuzzSwapInForm(f *testing.F) {
	for _, form := range []string{"", "token=KEY", "a=b;token=KEY", "a=%zz&%74oken=%4BEY&token=KEY", `{"a":"&token=KEY&"}`} {
		f.Add(form)
	}
	f.Fuzz(func(t *testing.T, form string) {
		swapped, ok := carrier.SwapInForm([]byte(form), []string{"token"}, placeholder, secret)
		if !ok || strings.Contains(carrier.Unescape(form), secretMark) {
			return
		}
		fields, err := url.ParseQuery(string(swapped))
		want.NoError(t, err)
		want.Has(t, strings.Join(fields["token"], " "), secret)
		want.Equal(t, bytes.Count(swapped, []byte(secretMark)), 1)
	})
}

func FuzzSwapInJSON(f *testing.F) {
	for _, document := range []string{
		"", `"KEY"`, `{"auth":{"token":"KEY"}}`, `{"a":"&;", "auth" : {"KEY":"KEY", "\u0074oken" : "Bearer \u004bEY"}}`,
		`{"auth":{"token":"KEY","token":""}}`, `{"auth":{"token":"KEY"}} {}`,
	} {
		f.Add([]byte(document))
	}
	f.Fuzz(func(t *testing.T, document []byte) {
		swapped, ok := carrier.SwapInJSON(document, []string{"auth.token"}, placeholder, secret)
		if !ok || bytes.Contains(document, []byte(secretMark)) {
			return
		}
		var outer, inner map[string]json.RawMessage
		var token string
		want.NoError(t, json.Unmarshal(swapped, &outer))
		want.NoError(t, json.Unmarshal(outer["auth"], &inner))
		want.NoError(t, json.Unmarshal(inner["token"], &token))
		want.Equal(t, strings.TrimPrefix(token, "Bearer "), secret)
		want.Equal(t, bytes.Count(swapped, []byte(secretMark)), 1)
		want.Lacks(t, string(swapped), "&", ";")
	})
}

func FuzzPathPlace(f *testing.F) {
	f.Add("/bot<key>", "/botKEY/getMe")
	f.Add("/hooks/*/<key>.json/", "/hooks/a/.json")
	f.Add("/a<key>a", "/a")
	f.Fuzz(func(t *testing.T, pattern, path string) {
		place, ok := carrier.ParsePathPlace(pattern)
		if !ok {
			return
		}
		if key, ok := place.Key(path, func(a, b string) bool { return a == b }); ok {
			want.Equal(t, strings.Split(path, "/")[place.Index], place.Before+key+place.After)
		}
	})
}
