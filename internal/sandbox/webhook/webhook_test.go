package webhook

import (
	"net/http"
	"sync/atomic"
	"testing"

	"postern/audit"
	"postern/test/fixture"
	"postern/test/want"
)

func TestAKeyIsTextOrBase64AndNeverShort(t *testing.T) {
	for _, saved := range []string{"0123456789abcdef", "\ufeff0123456789abcdef\r\n", "whsec_MDEyMzQ1Njc4OWFiY2RlZg==\n"} {
		want.Equal(t, string(fixture.Must(ReadKey(fixture.File(t, "key", saved)))), "0123456789abcdef")
	}
	for saved, message := range map[string]string{"": "fewer than 16", "0123456789abcde\n": "fewer than 16", "whsec_MDEyMzQ1Njc4OQ==": "fewer than 16", "whsec_!": "not base64"} {
		_, err := ReadKey(fixture.File(t, "key", saved))
		want.Error(t, err, message)
	}
}

func TestASlowReceiverHoldsUpNobodyAndItsBacklogIsBounded(t *testing.T) {
	const tooMany = 10
	ready := make(chan struct{})
	receiver := fixture.NewOrigin(t, nil, func(http.ResponseWriter, *http.Request) { <-ready })
	var missed atomic.Int64
	s := Start("http://"+receiver.Addr.String(), []byte("key"), &http.Client{Transport: &http.Transport{}}, func(string) { missed.Add(1) })
	s.Send(audit.Record{})
	fixture.Eventually(t, "the first post", func() bool { return len(receiver.Seen()) == 1 })
	for range backlog + tooMany {
		s.Send(audit.Record{})
	}
	want.Equal(t, missed.Load(), tooMany)

	close(ready)
	fixture.Eventually(t, "the backlog's posts", func() bool { return len(receiver.Seen()) > backlog })
	s.Close()
	want.Equal(t, missed.Load(), tooMany)
}
