package trust

import (
	"crypto/sha1"
	"encoding/binary"
	"strconv"
)

// javaKeyStore writes trusted certificates in the JKS format, which every Java
// reads, with the password that Java's own cacerts has.
func javaKeyStore(certificates [][]byte) []byte {
	const magic, version, trustedCertificate = 0xfeedfeed, 2, 2
	be := binary.BigEndian
	text := func(out []byte, s string) []byte { return append(be.AppendUint16(out, uint16(len(s))), s...) }

	out := be.AppendUint32(be.AppendUint32(be.AppendUint32(nil, magic), version), uint32(len(certificates)))
	for i, der := range certificates {
		out = text(be.AppendUint32(out, trustedCertificate), "root-"+strconv.Itoa(i))
		out = text(be.AppendUint64(out, 0), "X.509") // after the time of creation
		out = append(be.AppendUint32(out, uint32(len(der))), der...)
	}

	digest := sha1.New()
	for _, letter := range []byte("changeit") {
		digest.Write([]byte{0, letter})
	}
	digest.Write([]byte("Mighty Aphrodite")) // the format's fixed salt
	digest.Write(out)
	return digest.Sum(out)
}
