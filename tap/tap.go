//go:build linux

// Package tap builds a sandbox's network: a namespace with one link to the
// guest and no other, in which every TCP connection and DNS query ends at a
// socket and every other packet is rejected and reported.
//
// A process inside the namespace calls [Create] or [CreatePair] and passes the
// [Sockets] to the gateway's process, which calls [Listen]. The guest's side
// calls [Join].
package tap

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"runtime"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Every sandbox has the same addresses.
var (
	// GuestAddr is the only source address that a guest may use.
	GuestAddr = netip.MustParseAddr("198.18.0.2")
	// GatewayAddr is the guest's default route and its resolver.
	GatewayAddr = netip.MustParseAddr("198.18.0.1")
)

const (
	// Device is the name of the link on the gateway's side.
	Device = "tap0"
	// GuestMAC is the hardware address to give the guest.
	GuestMAC = "06:00:c6:12:00:02"

	gatewayMAC  = "06:00:c6:12:00:01"
	guestDevice = "eth0"
	linkBits    = 30
)

// Create makes a tap that the user owner may open, in the caller's network
// namespace. It refuses a namespace that has a link already.
func Create(owner int) (Sockets, error) {
	if err := requireEmpty(); err != nil {
		return Sockets{}, err
	}
	if err := addTap(owner); err != nil {
		return Sockets{}, err
	}
	return serve()
}

// CreatePair is for a guest that is not a virtual machine and lives in the
// caller's network namespace, which must have no link. It makes a second
// namespace, which lasts as long as the sockets, and joins the two by a veth.
func CreatePair() (Sockets, error) {
	if err := requireEmpty(); err != nil {
		return Sockets{}, err
	}
	runtime.LockOSThread()
	guest, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		runtime.UnlockOSThread()
		return Sockets{}, err
	}
	defer guest.Close()
	sockets, err := servePair(guest)
	if err := unix.Setns(int(guest.Fd()), unix.CLONE_NEWNET); err != nil {
		sockets.Close()
		return Sockets{}, fmt.Errorf("return to the guest's network namespace: %w", err)
	}
	runtime.UnlockOSThread()
	return sockets, err
}

func servePair(guest *os.File) (Sockets, error) {
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		return Sockets{}, fmt.Errorf("make a network namespace: %w", err)
	}
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.NumRxQueues, attrs.NumTxQueues = Device, 1, 1
	pair := netlink.NewVeth(attrs)
	pair.PeerName, pair.PeerHardwareAddr, pair.PeerNamespace = guestDevice, mac(GuestMAC), netlink.NsFd(guest.Fd())
	if err := netlink.LinkAdd(pair); err != nil {
		return Sockets{}, fmt.Errorf("make a veth pair (is the veth module available?): %w", err)
	}
	return serve()
}

// Join gives the guest's link, in the caller's network namespace, its address
// and its route.
func Join() error {
	link, err := bringUp(guestDevice, GuestAddr)
	if err != nil {
		return err
	}
	if err := netlink.RouteAdd(&netlink.Route{LinkIndex: link.Attrs().Index, Gw: GatewayAddr.AsSlice()}); err != nil {
		return fmt.Errorf("add the default route: %w", err)
	}
	return nil
}

// requireEmpty keeps a mistaken caller from rewriting a host's own network.
// Tunnel modules add an idle fallback link to every namespace: those are down,
// and are not Ethernet or have no hardware address.
func requireEmpty() error {
	links, err := net.Interfaces()
	if err != nil {
		return err
	}
	for _, link := range links {
		if link.Flags&net.FlagLoopback == 0 && (link.Flags&net.FlagUp != 0 || len(link.HardwareAddr) == 6) {
			return fmt.Errorf("the network namespace is in use: it holds the link %s", link.Name)
		}
	}
	return nil
}

func addTap(owner int) error {
	tun, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC, 0)
	switch {
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("open /dev/net/tun: %w; run `sudo chmod 0666 /dev/net/tun`, its usual mode", err)
	case err != nil:
		return fmt.Errorf("open /dev/net/tun: %w; run `sudo modprobe tun`, or give the container that device", err)
	}
	defer unix.Close(tun)
	request, err := unix.NewIfreq(Device)
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
	err = errors.Join(
		unix.IoctlIfreq(tun, unix.TUNSETIFF, request),
		unix.IoctlSetInt(tun, unix.TUNSETOWNER, owner),
		unix.IoctlSetInt(tun, unix.TUNSETPERSIST, 1),
	)
	if err != nil {
		return fmt.Errorf("make a tap: %w", err)
	}
	return nil
}

// serve sets up the gateway's side of a link that exists.
func serve() (Sockets, error) {
	if err := netlink.LinkSetHardwareAddr(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: Device}}, mac(gatewayMAC)); err != nil {
		return Sockets{}, fmt.Errorf("set the gateway's hardware address: %w", err)
	}
	link, err := bringUp(Device, GatewayAddr)
	if err != nil {
		return Sockets{}, err
	}
	if err := claimEveryAddress(link); err != nil {
		return Sockets{}, err
	}
	// A rate-limited rejection would leave a client waiting for its timeout.
	if err := sysctl("ipv4/icmp_ratemask", "0"); err != nil {
		return Sockets{}, err
	}
	sockets, err := openSockets()
	if err != nil {
		return Sockets{}, err
	}
	if err := installRules(); err != nil {
		sockets.Close()
		return Sockets{}, fmt.Errorf("install packet rules (the kernel needs nf_tables, nft_tproxy, nft_log, nft_limit and nft_reject_ipv4): %w", err)
	}
	return sockets, nil
}

// bringUp brings up loopback and the named link. The link has no IPv6, whose
// autoconfiguration would make an idle guest send packets.
func bringUp(name string, addr netip.Addr) (netlink.Link, error) {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return nil, fmt.Errorf("find the link %s: %w", name, err)
	}
	err = errors.Join(
		sysctl("ipv6/conf/"+name+"/disable_ipv6", "1"),
		netlink.AddrAdd(link, &netlink.Addr{IPNet: network(addr, linkBits)}),
		netlink.LinkSetUp(link),
		netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: loopbackIndex}}),
	)
	if err != nil {
		return nil, fmt.Errorf("bring up the link %s: %w", name, err)
	}
	return link, nil
}

const loopbackIndex = 1

// claimEveryAddress makes every address but the guest's a local one, so that
// sockets here can receive for it and answer from it.
func claimEveryAddress(link netlink.Link) error {
	routes := []*netlink.Route{
		{LinkIndex: link.Attrs().Index, Dst: network(GuestAddr, 32), Scope: netlink.SCOPE_LINK},
		{LinkIndex: loopbackIndex, Dst: network(netip.IPv4Unspecified(), 0), Scope: netlink.SCOPE_HOST, Type: unix.RTN_LOCAL},
	}
	for _, route := range routes {
		route.Table = unix.RT_TABLE_LOCAL
		if err := netlink.RouteAdd(route); err != nil {
			return fmt.Errorf("add a route to %s: %w", route.Dst, err)
		}
	}
	return nil
}

// sysctl changes a setting of this network namespace, if the kernel has it.
func sysctl(name, value string) error {
	err := os.WriteFile("/proc/sys/net/"+name, []byte(value), 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func network(addr netip.Addr, bits int) *net.IPNet {
	return &net.IPNet{IP: addr.AsSlice(), Mask: net.CIDRMask(bits, 32)}
}

func mac(constant string) net.HardwareAddr {
	addr, _ := net.ParseMAC(constant)
	return addr
}
