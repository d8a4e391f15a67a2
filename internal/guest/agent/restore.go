//go:build linux

package agent

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"postern/internal/guest/agentproto"
	"postern/tap"
)

// Seed adds the host's random bytes to the kernel's pool, and has its generator use them at once.
func Seed(seed []byte) error {
	device, err := os.OpenFile("/dev/urandom", os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer device.Close()
	info := binary.NativeEndian.AppendUint32(nil, uint32(8*len(seed)))
	info = append(binary.NativeEndian.AppendUint32(info, uint32(len(seed))), seed...)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, device.Fd(), unix.RNDADDENTROPY, uintptr(unsafe.Pointer(&info[0]))); errno != 0 {
		return fmt.Errorf("seed the random pool: %w", errno)
	}
	return unix.IoctlSetInt(int(device.Fd()), unix.RNDRESEEDCRNG, 0)
}

// greet makes a guest that has booted or been restored one of its own, and only then lets its processes run.
func (a *Agent) greet(hello agentproto.Request) error {
	if a.system.Shared {
		return nil
	}
	return errors.Join(setClock(hello.Time), Seed(hello.Seed), a.freezer.thaw())
}

func (a *Agent) freeze() error { return a.freezer.freeze(a.system.Tasks.Name()) }

// wakeCalls reports each new host. A restored guest learns in no other way that its connection is dead.
func wakeCalls() (<-chan struct{}, error) {
	socket, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(netip.AddrPortFrom(tap.GuestAddr, agentproto.Port)))
	if err != nil {
		return nil, err
	}
	calls := make(chan struct{})
	go func() {
		var call, last [agentproto.WakeSize]byte
		for {
			if _, from, err := socket.ReadFromUDPAddrPort(call[:]); err == nil && from.Addr() == tap.GatewayAddr && call != last {
				last = call
				calls <- struct{}{}
			}
		}
	}()
	return calls, nil
}
