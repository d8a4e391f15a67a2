// Command postern runs untrusted code in a microVM whose only way out is its own gateway.
package main

import (
	"os"

	"postern/internal/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:], os.Stdin, os.Stdout, os.Stderr)) }
