package lockfile

import (
	"fmt"
	"regexp"
	"strings"

	"postern/gateway/registry/internal/protocol"
)

// parseGoSum keeps no hashes: they are of a module's files, and go checks them itself.
func parseGoSum(content []byte) (string, []Package, error) {
	var packages []Package
	for number, line := range strings.Split(string(content), "\n") {
		fields := strings.Fields(line)
		if len(fields) == 0 {
			continue
		}
		if len(fields) != 3 {
			return "", nil, fmt.Errorf("line %d is not MODULE VERSION HASH", number+1)
		}
		version, onlyGoMod := strings.CutSuffix(fields[1], "/go.mod")
		packages = append(packages, Package{Name: fields[0], Version: version, MetadataOnly: onlyGoMod})
	}
	return "go", packages, nil
}

var (
	pinnedRequirement = regexp.MustCompile(`^([A-Za-z0-9][\w.-]*)\s*(?:\[[^\]]*\])?\s*(===?)\s*([\w.!+-]+)\s*(?:$|;|--)`)
	requirementHash   = regexp.MustCompile(`--hash[= ]\s*(\w+:[0-9A-Fa-f]+)`)
	otherFile         = regexp.MustCompile(`^(?:-[rc]|--requirement|--constraint)`)
	// These name no package of a registry: options, folders and direct URLs.
	notFromRegistry = regexp.MustCompile(`^[-./]|^[\w.\[\], -]+@|^[\w+]+://`)
	comment         = regexp.MustCompile(`(?:^|\s)#.*`)
)

func parseRequirements(content []byte) (string, []Package, error) {
	var packages []Package
	var line string
	for number, part := range strings.Split(string(content), "\n") {
		part, continues := strings.CutSuffix(strings.TrimSpace(comment.ReplaceAllString(part, "")), `\`)
		line += part
		if continues {
			line += " "
			continue
		}
		switch match := pinnedRequirement.FindStringSubmatch(line); {
		case match != nil:
			p := Package{Name: protocol.PyPIName(match[1]), Version: match[3], AnyBuild: match[2] == "==" && !strings.Contains(match[3], "+")}
			for _, hash := range requirementHash.FindAllStringSubmatch(line, -1) {
				p.Hashes = append(p.Hashes, strings.ToLower(hash[1]))
			}
			packages = append(packages, p)
		case otherFile.MatchString(line):
			return "", nil, fmt.Errorf("line %d names another file: make one whole list, with `pip freeze` or `pip-compile`", number+1)
		case line != "" && !notFromRegistry.MatchString(line):
			return "", nil, fmt.Errorf("line %d does not pin one version: write NAME==VERSION, as `pip freeze` does", number+1)
		}
		line = ""
	}
	return "pypi", packages, nil
}
