package dns

import (
	"cmp"
	"encoding/binary"

	"github.com/miekg/dns"
	"golang.org/x/net/dns/dnsmessage"
)

const headerSize = 12

// unpack reads the whole of a packet that holds one question and no record but EDNS options. Of any
// other it reads only the header: in records, two bytes can stand for a name that takes a thousand.
func unpack(packet []byte) (*dns.Msg, error) {
	isOrdinary, err := isOneQuestion(packet)
	if err != nil {
		return nil, err
	}
	if !isOrdinary {
		packet = packet[:headerSize]
	}
	request := new(dns.Msg)
	return request, request.Unpack(packet)
}

func isOneQuestion(packet []byte) (bool, error) {
	var parser dnsmessage.Parser
	if _, err := parser.Start(packet); err != nil {
		return false, err
	}
	count := func(section int) uint16 { return binary.BigEndian.Uint16(packet[4+2*section:]) }
	questions, answers, authorities, additionals := count(0), count(1), count(2), count(3)
	if err := cmp.Or(parser.SkipAllQuestions(), parser.SkipAllAnswers(), parser.SkipAllAuthorities()); err != nil {
		return false, err
	}
	if questions != 1 || answers > 0 || authorities > 0 || additionals > 1 {
		return false, nil
	}
	if additionals == 0 {
		return true, nil
	}
	additional, err := parser.AdditionalHeader()
	return additional.Type == dnsmessage.TypeOPT, err
}
