package dns

import (
	"bytes"
	"context"
	"encoding/binary"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/miekg/dns"

	"postern/test/fixture"
	"postern/test/want"
)

func question(name string, kind uint16) *dns.Msg { return new(dns.Msg).SetQuestion(name, kind) }

// newResolver allows every name but denied.test, and keeps what it was asked.
func newResolver(names int) (*Resolver, *[]Query) {
	var asked []Query
	return &Resolver{Table: NewTable(names), Judge: func(_ context.Context, query Query) Ruling {
		asked = append(asked, query)
		return Ruling{Allow: query.Host != "denied.test"}
	}}, &asked
}

func TestEachQueryIsJudgedOnceAndAnsweredByItsKind(t *testing.T) {
	twice, chaos, withRecord := question("a.test.", dns.TypeA), question("a.test.", dns.TypeA), question("a.test.", dns.TypeA)
	twice.Question = slices.Repeat(twice.Question, 2)
	chaos.Question[0].Qclass = dns.ClassCHAOS
	withRecord.Extra = []dns.RR{fixture.Must(dns.NewRR("a.test. TXT hidden"))}
	for name, c := range map[string]struct {
		request        *dns.Msg
		rcode, answers int
	}{
		"an address":           {question("A.test.", dns.TypeA), dns.RcodeSuccess, 1},
		"with EDNS":            {question("a.test.", dns.TypeA).SetEdns0(1232, true), dns.RcodeSuccess, 1},
		"IPv6":                 {question("a.test.", dns.TypeAAAA), dns.RcodeSuccess, 0},
		"a denied name":        {question("denied.test.", dns.TypeA), dns.RcodeNameError, 0},
		"an address as a name": {question("0x7f.1.", dns.TypeA), dns.RcodeNameError, 0},
		"a dot in a label":     {question(`a\.b.test.`, dns.TypeA), dns.RcodeNameError, 0},
		"two questions":        {twice, dns.RcodeNotImplemented, 0},
		"another class":        {chaos, dns.RcodeNotImplemented, 0},
		"a record":             {withRecord, dns.RcodeNotImplemented, 0},
	} {
		t.Run(name, func(t *testing.T) {
			resolver, asked := newResolver(1)
			var reply dns.Msg
			want.NoError(t, reply.Unpack(resolver.reply(t.Context(), fixture.Must(c.request.Pack()), true)))
			want.Equal(t, []int{int(reply.Id), reply.Rcode, len(reply.Answer), len(*asked)}, []int{int(c.request.Id), c.rcode, c.answers, 1})
		})
	}
}

// pointerPackets fill a packet with pointers to one long name, in each place that can hold them.
func pointerPackets() [][]byte {
	const pointers = 1800
	start := fixture.Must(question(strings.Repeat(strings.Repeat(`\000`, 60)+".", 4), dns.TypeA).Pack())
	pointer := []byte{0xc0, headerSize}
	questions := slices.Concat(start, bytes.Repeat(slices.Concat(pointer, []byte{0, 1, 0, 1}), pointers/3))
	binary.BigEndian.PutUint16(questions[4:], 1+pointers/3)
	packets := [][]byte{questions}
	for _, count := range []int{6, 8, 10} {
		data := slices.Concat(make([]byte, 4), bytes.Repeat(pointer, pointers))
		header := binary.BigEndian.AppendUint16([]byte{0, 0, byte(dns.TypeHIP), 0, 1, 0, 0, 0, 0}, uint16(len(data)))
		packet := slices.Concat(start, header, data)
		binary.BigEndian.PutUint16(packet[count:], 1)
		packets = append(packets, packet)
	}
	return packets
}

func TestCompressedNamesCostNoMoreThanTheirPacket(t *testing.T) {
	for _, packet := range pointerPackets() {
		resolver, _ := newResolver(1)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		reply := resolver.reply(t.Context(), packet, false)
		runtime.ReadMemStats(&after)
		if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 4*maxPacket || reply == nil {
			t.Errorf("a packet of %d bytes took %d, and got a reply of %d", len(packet), allocated, len(reply))
		}
	}
}

func TestQueriesOverTCPWaitPastTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var judged atomic.Int32
		resolver := &Resolver{Table: NewTable(1), Judge: func(context.Context, Query) Ruling {
			judged.Add(1)
			return Ruling{Allow: true}
		}}
		var clients []*dns.Conn
		for range maxPending + 10 {
			near, far := net.Pipe()
			defer near.Close()
			go resolver.ServeTCP(t.Context(), far)
			client := &dns.Conn{Conn: near}
			want.NoError(t, client.WriteMsg(question("a.test.", dns.TypeA)))
			clients = append(clients, client)
			synctest.Wait()
		}
		want.Equal(t, judged.Load(), maxPending)
		for _, client := range clients {
			want.Equal(t, len(fixture.Must(client.ReadMsg()).Answer), 1)
		}
	})
}

func TestAFullTableKeepsItsNames(t *testing.T) {
	table := NewTable(1)
	first := fixture.Must(table.Address("a.test"))
	_, err := table.Address("b.test")
	want.Error(t, err, ErrTableFull.Error())
	want.Equal(t, fixture.Must(table.Address("a.test")).String(), "198.18.1.0")
	for address, name := range map[netip.Addr]string{first: "a.test", first.Prev(): "", first.Next(): "", netip.IPv6Loopback(): ""} {
		got, _ := table.Name(address)
		want.Equal(t, got, name)
	}
}

func FuzzEveryPacketIsJudgedOnce(f *testing.F) {
	f.Add(fixture.Must(question("a.test.", dns.TypeA).SetEdns0(1232, false).Pack()))
	f.Add([]byte("no DNS"))
	for _, packet := range pointerPackets() {
		f.Add(packet)
	}
	f.Fuzz(func(t *testing.T, packet []byte) {
		resolver, asked := newResolver(1)
		reply := resolver.reply(t.Context(), packet, true)
		want.Equal(t, len(*asked), 1)
		want.Equal(t, len(reply) <= ednsSize, true)
	})
}
