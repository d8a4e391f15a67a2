package credential_test

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"postern/gateway/credential"
	"postern/gateway/internal/memory"
	"postern/test/want"
)

func TestWhatASecretAddsToARequestIsLeased(t *testing.T) {
	set := open(t, credential.Spec{Hosts: hosts(target.Host), From: given, Env: "KEY", Query: "key"})
	for _, fill := range []func(*http.Request){
		func(r *http.Request) { r.Header["X-Api-Key"] = slices.Repeat([]string{guestEnv(set)["KEY"]}, 5000) },
		func(r *http.Request) { r.URL.RawQuery = strings.Repeat("key=*&", 5000) },
	} {
		attach := func(budget *memory.Budget) (string, error) {
			r := modelCall()
			fill(r)
			err := set.Plan(r, target).Attach(memory.With(t.Context(), budget.NewLease()), r)
			return fmt.Sprint(r.URL, r.Header), err
		}
		budget := memory.NewBudget(128<<20, nil)
		sent, err := attach(budget)
		want.NoError(t, err)
		want.Equal(t, strings.Count(sent, apiKey), 5000)
		want.Equal(t, budget.Held() >= int64(len(sent)), true)

		sent, err = attach(memory.NewBudget(256<<10, nil))
		want.Equal(t, errors.Is(err, memory.ErrNoRoom), true)
		want.Lacks(t, sent, apiKey)
	}
}

func TestAPlaceholderForAnotherHostIsSeenAnywhereButTheBody(t *testing.T) {
	set := open(t, credential.Spec{Hosts: hosts("other.example"), From: given, Env: "KEY"})
	placeholder := guestEnv(set)["KEY"]
	want.Equal(t, set.Plan(modelCall(), target).Strays(), nil)
	for _, put := range []func(*http.Request, *credential.Target){
		func(r *http.Request, _ *credential.Target) { r.Header.Add("Accept", placeholder) },
		func(r *http.Request, _ *credential.Target) { r.SetBasicAuth("user", placeholder) },
		func(r *http.Request, _ *credential.Target) { r.URL.Path += placeholder },
		func(r *http.Request, _ *credential.Target) {
			r.URL.RawQuery = "a=" + strings.Replace(placeholder, "p", "%70", 1)
		},
		func(_ *http.Request, to *credential.Target) { to.Host = placeholder + ".example" },
	} {
		r, to := modelCall(), target
		put(r, &to)
		want.Equal(t, set.Plan(r, to).Strays(), []string{"key"})
	}
}

func TestOnlyAPlaceholderPassesAsAKey(t *testing.T) {
	set := open(t, credential.Spec{Hosts: hosts(target.Host), From: given, Env: "KEY"})
	placeholder := guestEnv(set)["KEY"]
	for value, isForeign := range map[string]bool{
		placeholder: false, "Bearer " + placeholder: false, "token " + placeholder: false,
		"Bearer theirs": true, "Bearer " + placeholder + ",theirs": true,
	} {
		r := modelCall()
		r.Header.Set("Authorization", value)
		want.Equal(t, set.Plan(r, target).Refusal() != nil, isForeign)
	}
}

func TestOnlyTheLatestCookiesOfTheHostGoBackToIt(t *testing.T) {
	set := open(t, credential.Spec{Hosts: hosts(target.Host), From: given, Env: "KEY"})
	resp := &http.Response{StatusCode: http.StatusNoContent, Header: http.Header{}}
	for i := range 5000 {
		resp.Header.Add("Set-Cookie", fmt.Sprintf("c%d=v; Secure", i))
	}
	r := modelCall()
	want.NoError(t, set.Plan(r, target).Scrub(resp))
	r.Header["Cookie"] = []string{"c0=v; c4998=v; session=theirs; c4999=v", "other=theirs"}
	want.NoError(t, set.Plan(r, target).Attach(t.Context(), r))
	want.Equal(t, r.Header["Cookie"], []string{"c4998=v; c4999=v"})
}
