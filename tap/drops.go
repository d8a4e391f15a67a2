//go:build linux

package tap

import (
	"encoding/binary"
	"fmt"
	"io"
	"net/netip"
	"strconv"
	"syscall"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// Drop describes a rejected packet.
type Drop struct {
	// Protocol is "udp", "icmp", "tcp", "ip-N" for another IP protocol, "ipv6",
	// "vlan", "ether-0xNNNN" for another kind of frame, or "forged" for a
	// packet that is not from the guest's address to the gateway's MAC.
	Protocol string
	// Destination is an address, with the port if there is one. It is empty
	// for a frame that holds no IP packet.
	Destination string
}

const dropBuffer = 256

// From linux/netfilter/nfnetlink_log.h.
const (
	logConfig      = unix.NFNL_SUBSYS_ULOG<<8 | 1
	logPacket      = unix.NFNL_SUBSYS_ULOG << 8
	configCommand  = 1
	configMode     = 2
	commandBind    = 1
	modeCopyPacket = 2
	attrHeader     = 1
	attrPayload    = 9
	attrPrefix     = 10
	familyHeader   = 4 // bytes before the attributes
)

// subscribe makes the netlink socket fd receive what the rules log.
func subscribe(fd int) error {
	// Overflow then loses reports instead of failing the next read.
	if err := unix.SetsockoptInt(fd, unix.SOL_NETLINK, unix.NETLINK_NO_ENOBUFS, 1); err != nil {
		return err
	}
	attrs, err := netlink.MarshalAttributes([]netlink.Attribute{
		{Type: configCommand, Data: []byte{commandBind}},
		{Type: configMode, Data: []byte{0, 0, 0, logBytes, modeCopyPacket, 0}},
	})
	if err != nil {
		return err
	}
	body := append([]byte{unix.AF_UNSPEC, unix.NFNETLINK_V0, 0, logGroup}, attrs...)
	request, err := netlink.Message{
		Header: netlink.Header{Length: uint32(unix.NLMSG_HDRLEN + len(body)), Type: logConfig, Flags: netlink.Request | netlink.Acknowledge},
		Data:   body,
	}.MarshalBinary()
	if err != nil {
		return err
	}
	if _, err := unix.Write(fd, request); err != nil {
		return err
	}
	reply := make([]byte, 256)
	if _, err := unix.Read(fd, reply); err != nil {
		return err
	}
	if code := int32(binary.NativeEndian.Uint32(reply[unix.NLMSG_HDRLEN:])); code != 0 {
		return fmt.Errorf("subscribe to rejected packets (is the nfnetlink_log module available?): %w", syscall.Errno(-code))
	}
	return nil
}

func readDrops(socket io.Reader, drops chan<- Drop) {
	defer close(drops)
	buffer := make([]byte, 8<<10)
	for {
		n, err := socket.Read(buffer)
		if err != nil {
			return
		}
		messages, _ := syscall.ParseNetlinkMessage(buffer[:n])
		for _, message := range messages {
			if message.Header.Type != logPacket || len(message.Data) < familyHeader {
				continue
			}
			select {
			case drops <- parseReport(message.Data[familyHeader:]):
			default:
			}
		}
	}
}

func parseReport(attributes []byte) Drop {
	var etherType uint16
	var mark string
	var packet []byte
	attrs, err := netlink.NewAttributeDecoder(attributes)
	for err == nil && attrs.Next() {
		switch attrs.Type() {
		case attrHeader:
			if header := attrs.Bytes(); len(header) >= 2 {
				etherType = binary.BigEndian.Uint16(header)
			}
		case attrPrefix:
			mark = attrs.String()
		case attrPayload:
			packet = attrs.Bytes()
		}
	}
	found := describe(etherType, packet)
	if mark != "" {
		found.Protocol = mark
	}
	return found
}

// describe reads a packet that the guest wrote.
func describe(etherType uint16, packet []byte) Drop {
	switch {
	case etherType == unix.ETH_P_IP && len(packet) >= 20:
		var payload []byte
		firstFragment := binary.BigEndian.Uint16(packet[6:])&0x1fff == 0
		if start := int(packet[0]&0xf) * 4; firstFragment && start <= len(packet) {
			payload = packet[start:]
		}
		return Drop{protocolName(packet[9]), destination(netip.AddrFrom4([4]byte(packet[16:])), packet[9], payload)}
	case etherType == unix.ETH_P_IPV6 && len(packet) >= 40:
		return Drop{"ipv6", destination(netip.AddrFrom16([16]byte(packet[24:])), packet[6], packet[40:])}
	}
	return Drop{Protocol: fmt.Sprintf("ether-0x%04x", etherType)}
}

func protocolName(number byte) string {
	switch number {
	case unix.IPPROTO_ICMP:
		return "icmp"
	case unix.IPPROTO_TCP:
		return "tcp"
	case unix.IPPROTO_UDP:
		return "udp"
	}
	return "ip-" + strconv.Itoa(int(number))
}

func destination(addr netip.Addr, protocol byte, payload []byte) string {
	if (protocol == unix.IPPROTO_TCP || protocol == unix.IPPROTO_UDP) && len(payload) >= 4 {
		return netip.AddrPortFrom(addr, binary.BigEndian.Uint16(payload[2:])).String()
	}
	return addr.String()
}
