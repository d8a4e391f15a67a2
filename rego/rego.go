// Package rego embeds the Rego library and the input schemas.
package rego

import "embed"

// Files holds lib/NAME.rego, which is package postern.lib.NAME, and
// schemas/KIND.json, the JSON Schema of the input of package postern.KIND.
//
//go:embed lib/*.rego schemas/*.json
var Files embed.FS
