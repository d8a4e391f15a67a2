package config

import (
	"testing"
	"time"

	"postern/test/want"
)

func TestAgesAreReadAsPeopleWriteThem(t *testing.T) {
	for text, age := range map[string]time.Duration{
		"7d": 7 * day, "1w": 7 * day, " 1W ": 7 * day, "7 days": 7 * day, "1 week": 7 * day, "168h": 7 * day, "1.5d": 36 * time.Hour, "1w2d12h": 9*day + 12*time.Hour,
	} {
		got, err := parseAge(text)
		want.NoError(t, err)
		want.Equal(t, got, age)
	}
	for _, text := range []string{"", "7", "0d", "-1d", "1d-24h", "6M", "1mo", "1y", "d", "99999999999w", "2025-06-01"} {
		_, err := parseAge(text)
		want.Error(t, err, "such as 36h, 7d")
	}
}

func TestADateMeansTheStartOfItsDayInUTC(t *testing.T) {
	for _, text := range []string{"2025-06-01", "2025-06-01T00:00:00Z", "2025-06-01t02:00:00+02:00", "2025-06-01 00:00:00z"} {
		got, err := parseDate(text)
		want.NoError(t, err)
		want.Equal(t, got.Format(time.RFC3339), "2025-06-01T00:00:00Z")
	}
	for _, text := range []string{"", "01/06/2025", "2025-02-30", "2025-06-01T00:00:00", "0001-01-01", "7d"} {
		_, err := parseDate(text)
		want.Error(t, err, "write 2025-06-01")
	}
}
