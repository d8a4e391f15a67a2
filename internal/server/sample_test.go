//go:build linux

package server

import (
	"testing"

	"postern/test/want"
)

func TestFormatOneIsReadWhole(t *testing.T) {
	const sample = "../../test/samples/snapshot-v1"
	read, err := readRecord(sample)
	want.NoError(t, err)
	want.ReadsWhole(t, sample+"/"+recordFile, read)
}
