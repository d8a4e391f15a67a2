package agentproto_test

import (
	"bytes"
	"testing"

	"postern/internal/guest/agentproto"
	"postern/test/fixture"
	"postern/test/want"
)

// Stored snapshots hold an agent of an earlier release, which knows these numbers and this framing.
func TestTheProtocolIsTheOneThatSnapshotsSpeak(t *testing.T) {
	want.Equal(t, []agentproto.Op{
		agentproto.Hello, agentproto.Prepare, agentproto.Run, agentproto.CopyIn, agentproto.CopyOut,
		agentproto.Freeze, agentproto.Export, agentproto.Dial, agentproto.Serve, agentproto.WarmUp,
		agentproto.CopyHomeIn, agentproto.CopyHomeOut, agentproto.SetClock,
	}, []agentproto.Op{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13})
	want.Equal(t, []agentproto.Kind{
		agentproto.Begin, agentproto.Data, agentproto.Stderr, agentproto.End, agentproto.Taken,
		agentproto.Signal, agentproto.Resize, agentproto.CloseOutput, agentproto.Done, agentproto.Failed,
	}, []agentproto.Kind{1, 2, 3, 4, 5, 6, 7, 8, 9, 10})
	var sent bytes.Buffer
	want.NoError(t, agentproto.NewStream(&sent).Send(agentproto.Data, []byte("ab")))
	want.Equal(t, sent.String(), "\x02\x00\x00\x00\x02ab")
}

func TestARequestKeepsArgumentsThatAreNotUTF8(t *testing.T) {
	stream, request := agentproto.NewStream(new(bytes.Buffer)), agentproto.Request{Op: agentproto.Run, Args: []string{"\xff", ""}}
	want.NoError(t, stream.SendRequest(request))
	want.Equal(t, fixture.Must(stream.ReceiveRequest()), request)
}

func FuzzAFrameIsWhatWasSentAndWithinTheLimit(f *testing.F) {
	f.Add([]byte("\x02\x00\x00\x00\x02ab"))
	f.Add([]byte("\x02\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, sent []byte) {
		kind, data, err := agentproto.NewStream(bytes.NewBuffer(sent)).Receive()
		want.Equal(t, len(data) <= agentproto.MaxData, true)
		if err == nil {
			var again bytes.Buffer
			want.NoError(t, agentproto.NewStream(&again).Send(kind, data))
			want.Equal(t, bytes.HasPrefix(sent, again.Bytes()), true)
		}
	})
}
