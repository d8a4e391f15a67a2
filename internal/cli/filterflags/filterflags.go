// Package filterflags has the flags that pick audit records.
package filterflags

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"postern/audit"
	"postern/dns/hostname"
	"postern/internal/auditlog"
	"postern/internal/cli/output"
)

// Add adds the flags, and returns how to get their filter once they are parsed.
func Add(cmd *cobra.Command) func() auditlog.Filter {
	var f auditlog.Filter
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringSliceVar(&f.Sandboxes, "sandbox", nil, "only the sandbox whose id starts with `ID`")
	flags.Func("label", "only sandboxes with the label `KEY=VALUE`", func(label string) error {
		key, value, ok := strings.Cut(label, "=")
		if !ok {
			return errors.New("write KEY=VALUE")
		}
		if f.Labels == nil {
			f.Labels = map[string]string{}
		}
		f.Labels[key] = value
		return nil
	})
	flags.Func("host", "only traffic with `HOST[:PORT]`, or *.HOST", func(host string) error {
		pattern, err := hostname.ParsePattern(host)
		f.Hosts = append(f.Hosts, pattern)
		return err
	})
	decision := output.Choose(cmd, "decision", "only traffic whose `DECISION` was allow or deny", "", "allow", "deny")
	flags.Func("since", "only from `TIME` on: a date, an RFC 3339 time, or an age such as 2h", timeInto(&f.Since, 0))
	flags.Func("until", "only up to `TIME`", timeInto(&f.Until, 24*time.Hour-1))
	return func() auditlog.Filter {
		f.Decision = audit.Answer(decision.String())
		return f
	}
}

// timeInto reads times with no zone as UTC, as records show them. A date stands for ofDay into it.
func timeInto(field *time.Time, ofDay time.Duration) func(string) error {
	return func(given string) error {
		if age, err := ParseAge(given); err == nil {
			*field = time.Now().Add(-age)
			return nil
		}
		if day, err := time.Parse(time.DateOnly, given); err == nil {
			*field = day.Add(ofDay)
			return nil
		}
		for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", time.DateTime, "2006-01-02T15:04"} {
			if t, err := time.Parse(layout, strings.ToUpper(given)); err == nil {
				*field = t
				return nil
			}
		}
		return errors.New("write a date (2030-01-31), a time (2030-01-31T09:00:00Z) or an age (90m, 2h, 7d)")
	}
}

// ParseAge reads a duration, or a number of days such as 90d.
func ParseAge(given string) (time.Duration, error) {
	age, err := time.ParseDuration(given)
	if days, isDays := strings.CutSuffix(given, "d"); isDays {
		var n uint64
		n, err = strconv.ParseUint(days, 10, 16)
		age = time.Duration(n) * 24 * time.Hour
	}
	if err != nil || age < 0 {
		return 0, errors.New("write an age such as 12h or 90d")
	}
	return age, nil
}
