//go:build linux

package tap

import (
	"encoding/binary"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

const (
	logGroup       = 1
	logBytes       = 128
	logsPerSecond  = 100
	portUnreached  = 3 // the ICMP code
	destUnreached  = 3 // the ICMP type
	linkHeader     = expr.PayloadBaseLLHeader
	networkHeader  = expr.PayloadBaseNetworkHeader
	protocolHeader = expr.PayloadBaseTransportHeader

	// Log prefixes, for what the packet's own bytes do not show.
	markForged = "forged"
	markVLAN   = "vlan"
)

type rule = []expr.Any

var (
	accept = rule{&expr.Verdict{Kind: expr.VerdictAccept}}
	drop   = rule{&expr.Verdict{Kind: expr.VerdictDrop}}
	reject = rule{&expr.Reject{Type: unix.NFT_REJECT_ICMP_UNREACH, Code: portUnreached}}
)

// frameRules let through ARP and IPv4 from the guest's own address.
func frameRules() []rule {
	etherType := func(kind uint16) rule { return field(linkHeader, 12, be16(kind)) }
	ipv4, arp := etherType(unix.ETH_P_IP), etherType(unix.ETH_P_ARP)
	forUs := rule{
		&expr.Meta{Key: expr.MetaKeyPKTTYPE, Register: 1},
		&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: []byte{unix.PACKET_OTHERHOST}},
	}
	return slices.Concat(
		[]rule{
			slices.Concat(ipv4, field(networkHeader, 12, GuestAddr.AsSlice()), forUs, accept),
			slices.Concat(arp, field(networkHeader, 14, GuestAddr.AsSlice()), accept),
		},
		logged(ipv4, markForged, drop),
		logged(arp, markForged, drop),
		logged(etherType(unix.ETH_P_8021Q), markVLAN, drop),
		logged(etherType(unix.ETH_P_8021AD), markVLAN, drop),
		logged(nil, "", drop),
	)
}

// packetRules hand TCP and DNS to the sockets and reject the rest.
func packetRules() []rule {
	protocol := func(number byte) rule { return field(networkHeader, 9, []byte{number}) }
	tcp, udp, icmp := protocol(unix.IPPROTO_TCP), protocol(unix.IPPROTO_UDP), protocol(unix.IPPROTO_ICMP)
	handOver := rule{
		&expr.Immediate{Register: 1, Data: be16(proxyPort)},
		&expr.TProxy{Family: unix.NFPROTO_IPV4, RegPort: 1},
	}
	// A guest's kernel sends this when a DNS answer comes after the client left.
	lateAnswer := slices.Concat(icmp, field(protocolHeader, 0, []byte{destUnreached, portUnreached}), field(protocolHeader, 28, be16(dnsPort)))
	return slices.Concat(
		// Routing would discard a loopback destination without a word.
		logged(field(networkHeader, 16, []byte{127}), "", drop),
		[]rule{
			slices.Concat(tcp, handOver, accept),
			slices.Concat(udp, field(protocolHeader, 2, be16(dnsPort)), accept),
			slices.Concat(lateAnswer, drop),
		},
		logged(udp, "", reject),
		logged(nil, "", reject),
	)
}

func installRules() error {
	conn, err := nftables.New(nftables.AsLasting())
	if err != nil {
		return err
	}
	// Closing waits for an RCU grace period, which a boot need not.
	defer func() { go conn.CloseLasting() }() //nolint:errcheck // the rules are in place or Flush has failed
	addChain(conn, nftables.TableFamilyNetdev, &nftables.Chain{Hooknum: nftables.ChainHookIngress, Device: Device}, frameRules())
	addChain(conn, nftables.TableFamilyIPv4, &nftables.Chain{Hooknum: nftables.ChainHookPrerouting}, packetRules())
	return conn.Flush()
}

func addChain(conn *nftables.Conn, family nftables.TableFamily, chain *nftables.Chain, rules []rule) {
	chain.Table = conn.AddTable(&nftables.Table{Name: "postern", Family: family})
	chain.Name, chain.Type = "guest", nftables.ChainTypeFilter
	chain.Priority, chain.Policy = nftables.ChainPriorityMangle, new(nftables.ChainPolicyDrop)
	conn.AddChain(chain)
	for _, exprs := range rules {
		conn.AddRule(&nftables.Rule{Table: chain.Table, Chain: chain, Exprs: exprs})
	}
}

// logged takes two rules, so that the rate limit holds back reports but never the verdict.
func logged(match rule, mark string, verdict rule) []rule {
	report := rule{
		&expr.Limit{Type: expr.LimitTypePkts, Rate: logsPerSecond, Unit: expr.LimitTimeSecond, Burst: logsPerSecond},
		&expr.Log{
			Key:   1<<unix.NFTA_LOG_GROUP | 1<<unix.NFTA_LOG_PREFIX | 1<<unix.NFTA_LOG_SNAPLEN | 1<<unix.NFTA_LOG_QTHRESHOLD,
			Group: logGroup, Data: []byte(mark), Snaplen: logBytes, QThreshold: 1,
		},
	}
	return []rule{slices.Concat(match, report), slices.Concat(match, verdict)}
}

func field(base expr.PayloadBase, offset uint32, value []byte) rule {
	return rule{
		&expr.Payload{DestRegister: 1, Base: base, Offset: offset, Len: uint32(len(value))},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: value},
	}
}

func be16(n uint16) []byte { return binary.BigEndian.AppendUint16(nil, n) }
