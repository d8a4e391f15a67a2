package config

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const (
	day     = 24 * time.Hour
	longest = 100 * 365 * day
)

var daysOrWeeks = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?(days?|d|weeks?|w) ?`)

// parseAge reads a duration that may start with weeks and days.
func parseAge(text string) (time.Duration, error) {
	invalid := fmt.Errorf("%q is not an age: write a number above zero and a unit, such as 36h, 7d or 2w, up to 100 years", text)
	// A capital M often means months, and would be read as minutes.
	if strings.HasSuffix(strings.TrimSpace(text), "M") {
		return 0, invalid
	}
	rest := strings.ToLower(strings.TrimSpace(text))
	var age float64
	for match := daysOrWeeks.FindStringSubmatch(rest); match != nil; match = daysOrWeeks.FindStringSubmatch(rest) {
		count, _ := strconv.ParseFloat(match[1], 64) // Too much is infinite.
		if match[2][0] == 'w' {
			count *= 7
		}
		age += count * float64(day)
		rest = rest[len(match[0]):]
	}
	if rest != "" {
		hours, err := parseDuration(rest)
		if err != nil {
			return 0, invalid
		}
		age += float64(hours)
	}
	if age < 1 || age > float64(longest) {
		return 0, invalid
	}
	return time.Duration(age), nil
}

// parseDate reads an RFC 3339 time, or a date, which means the start of that day in UTC.
func parseDate(text string) (time.Time, error) {
	written := strings.Replace(strings.ToUpper(strings.TrimSpace(text)), " ", "T", 1)
	for _, layout := range []string{time.DateOnly, time.RFC3339} {
		if date, err := time.Parse(layout, written); err == nil && date.Year() > 1970 {
			return date.UTC(), nil
		}
	}
	return time.Time{}, fmt.Errorf("%q is not a date after 1970: write 2025-06-01, or a time with its zone, such as 2025-06-01T12:00:00Z", text)
}
