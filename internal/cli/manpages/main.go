// Command manpages writes a manual page for each of postern's commands to a folder.
package main

import (
	"log"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
	"github.com/spf13/pflag"

	"postern/internal/cli"
)

// asText keeps Markdown, through which the pages pass, from acting on a help text.
var asText = strings.NewReplacer("*", `\*`, "_", `\_`, "<", `\<`)

func escape(cmd *cobra.Command) {
	cmd.Long, cmd.Short = asText.Replace(cmd.Long), asText.Replace(cmd.Short)
	cmd.Flags().VisitAll(func(flag *pflag.Flag) { flag.Usage = asText.Replace(flag.Usage) })
	for _, child := range cmd.Commands() {
		escape(child)
	}
}

func main() {
	root := cli.Root()
	root.DisableAutoGenTag = true
	escape(root)
	if err := doc.GenManTree(root, &doc.GenManHeader{Section: "1", Source: "Postern", Manual: "Postern"}, os.Args[1]); err != nil {
		log.Fatal(err)
	}
}
