package trust_test

import (
	"io/fs"
	"testing"
	"testing/fstest"

	"postern/internal/guest/trust"
	"postern/test/fixture"
	"postern/test/want"
)

func TestSettingsInFilesLeaveAnImagesOwnAlone(t *testing.T) {
	const npmrc, ownStore = "usr/local/lib/node_modules/npm/npmrc", "usr/lib/jvm/b/lib/security/jssecacerts"
	image := fstest.MapFS{npmrc: {Data: []byte("prefix=/opt")}, "usr/lib/jvm/a/lib/security/cacerts": {}, ownStore: {}, "etc/xdg/pip/pip.conf": {}}
	files, _, err := trust.PlanWithSettings(image, fixture.NewCA().PEM(), true)
	want.NoError(t, err)
	written := map[string]string{}
	for _, file := range files {
		written[file.Path[1:]] = string(file.Data)
	}
	want.Equal(t, written[npmrc], "prefix=/opt\ncafile=/run/postern/npm${NODE_EXTRA_CA_CERTS}\n")
	want.Equal(t, written["run/postern/npm${NODE_EXTRA_CA_CERTS}"], written["etc/ssl/certs/ca-certificates.crt"])
	want.Equal(t, written["usr/lib/jvm/a/lib/security/jssecacerts"], written["run/postern/cacerts"])
	want.Equal(t, written[ownStore]+written["etc/xdg/pip/pip.conf"], "")
	want.Equal(t, written["etc/sudoers.d/postern"], "Defaults env_file=/run/postern/trust.env\n")
	want.Has(t, written["run/postern/trust.env"], "\nNODE_EXTRA_CA_CERTS=/run/postern/ca.pem\n")
}

func TestARestoredGuestsSettingsTakeItsNewCA(t *testing.T) {
	const npmrc, store = "usr/lib/node_modules/npm/npmrc", "usr/lib/jvm/a/lib/security/jssecacerts"
	// A saved image keeps the folder of pip's file.
	guest := fstest.MapFS{npmrc: {}, "usr/lib/jvm/a/lib/security/cacerts": {}, "etc/xdg/pip": {Mode: fs.ModeDir}}
	for range 2 {
		files, _, err := trust.PlanWithSettings(guest, fixture.NewCA().PEM(), true)
		want.NoError(t, err)
		for _, file := range files {
			guest[file.Path[1:]] = &fstest.MapFile{Data: file.Data}
		}
		want.Equal(t, guest[store].Data, guest["run/postern/cacerts"].Data)
		want.Equal(t, string(guest[npmrc].Data), "\ncafile=/run/postern/npm${NODE_EXTRA_CA_CERTS}\n")
		want.Has(t, string(guest["etc/xdg/pip/pip.conf"].Data), "cert = /etc/ssl/certs/ca-certificates.crt\n")
	}
}
