// Package audit writes, reads and verifies Postern's audit folders.
//
// A folder holds one hash-chained stream of JSON records for each sandbox, a
// signed ledger that lists the streams, and the policies that decided. The
// format is specified in docs/audit-format.md.
package audit
