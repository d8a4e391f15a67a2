package record

import (
	"fmt"
	"testing"

	"postern/audit"
	"postern/test/want"
)

type listLog struct{ records []audit.Record }

func (l *listLog) Write(r *audit.Record) error {
	l.records = append(l.records, *r)
	return nil
}

func (l *listLog) StoreBody([]byte, bool) (*audit.Body, error) { return &audit.Body{}, nil }

func (l *listLog) Size() int64 { return int64(len(l.records)) }

func TestAFloodOfPacketsIsCountedWholeInFewRecords(t *testing.T) {
	const packets = 10_000
	for _, logBytes := range []int64{1000, 10} {
		log := &listLog{}
		recorder := &Recorder{Log: log, LogBytes: logBytes}
		for i := range packets {
			recorder.Dropped("udp", fmt.Sprint("192.0.2.1:", i%500))
		}
		recorder.Flush()
		var counted int64
		for _, r := range log.records {
			counted += r.Count
		}
		want.Equal(t, counted, packets)
		want.Equal(t, log.Size() <= 2*(min(logBytes, maxTallied)+1), true)
	}
}
