//go:build linux

package main

import (
	"testing"

	"postern/test/want"
)

// Whoever pulls the image can read its mirror's address.
func TestAMirrorWithAPasswordStaysOutOfTheImage(t *testing.T) {
	var j job
	for _, address := range []string{"https://user:hunter2@mirror.example/debian", "mirror.example/debian", "file:///srv/debian", "https://"} {
		want.Error(t, j.setMirror(address), "with no password")
		want.Equal(t, j.guest.Mirror == nil, true)
	}
	want.NoError(t, j.setMirror("https://mirror.example/debian"))
	want.Equal(t, j.guest.Mirror.String(), "https://mirror.example/debian")
}
