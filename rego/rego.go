// Package rego embeds the Rego library, its examples and the input schemas.
package rego

import "embed"

// Files holds lib/NAME.rego, which is package postern.lib.NAME; examples/NAME/,
// each a whole policy; and schemas/KIND.json, the JSON Schema of the input of
// package postern.KIND.
//
//go:embed lib examples schemas
var Files embed.FS
