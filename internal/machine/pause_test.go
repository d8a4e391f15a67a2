//go:build linux

package machine

import (
	"errors"
	"net"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"postern/test/fixture"
	"postern/test/want"
)

func TestTheAgentsConnectionOutlastsAGuestThatStandsStill(t *testing.T) {
	t.Parallel()
	runtime.LockOSThread() // Never unlocked, so the thread and its network end with the test.
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		t.Skip("it needs root")
	}
	// Now the kernel gives up within a second, not a quarter of an hour.
	if err := os.WriteFile("/proc/sys/net/ipv4/tcp_retries2", []byte("1"), 0); err != nil {
		t.Skip("it needs to change its own network's settings:", err)
	}
	loopback := fixture.Must(netlink.LinkByName("lo"))
	want.NoError(t, netlink.LinkSetUp(loopback))
	guest := fixture.Must(net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	defer guest.Close()
	dial := func() *net.TCPConn {
		conn := fixture.Must(net.DialTCP("tcp4", nil, guest.Addr().(*net.TCPAddr)))
		t.Cleanup(func() { conn.Close() })
		return conn
	}
	patient, plain := dial(), dial()
	want.NoError(t, errors.Join(outlastPauses(patient), netlink.LinkSetDown(loopback)))
	fixture.Must(patient.Write([]byte("a")))
	fixture.Must(plain.Write([]byte("a")))

	want.NoError(t, plain.SetReadDeadline(time.Now().Add(time.Minute)))
	_, err := plain.Read(make([]byte, 1))
	want.Equal(t, errors.As(err, new(unix.Errno)), true)
	want.NoError(t, patient.SetReadDeadline(time.Now().Add(time.Second)))
	_, err = patient.Read(make([]byte, 1))
	want.Equal(t, errors.Is(err, os.ErrDeadlineExceeded), true)
}
