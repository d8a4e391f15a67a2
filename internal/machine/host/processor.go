package host

import (
	"bufio"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// A Processor is what a stored guest may rely on in its host's.
type Processor struct {
	Name string `json:"name"`
	// Kind is the vendor, family and model.
	Kind string `json:"kind"`
	// Features are its sets of instructions, with spaces between them.
	Features string `json:"features"`
}

func (p Processor) String() string { return p.Name + " (" + p.Kind + ")" }

// Lacks lists the features that other has and p does not.
func (p Processor) Lacks(other Processor) (missing []string) {
	own := strings.Fields(p.Features)
	for feature := range strings.FieldsSeq(other.Features) {
		if !slices.Contains(own, feature) {
			missing = append(missing, feature)
		}
	}
	return missing
}

// ThisProcessor describes the host's first processor.
var ThisProcessor = sync.OnceValue(func() Processor {
	cpuinfo, err := os.Open("/proc/cpuinfo")
	if err != nil {
		return Processor{}
	}
	defer cpuinfo.Close()
	return readProcessor(cpuinfo)
})

func readProcessor(cpuinfo io.Reader) Processor {
	fields := map[string]string{}
	lines := bufio.NewScanner(cpuinfo)
	for lines.Scan() && lines.Text() != "" {
		name, value, _ := strings.Cut(lines.Text(), ":")
		fields[strings.TrimSpace(name)] = strings.TrimSpace(value)
	}
	// The other flags come and go with the host's kernel and microcode, whose upgrade must not strand a guest.
	instructions := regexp.MustCompile(`^(avx|amx|sse|ssse|xsave|bmi|fma|f16c|v?aes|v?pclmul|sha|gfni|adx|rdrand|rdseed|movbe|popcnt|fsgsbase|pku)`)
	features := slices.DeleteFunc(strings.Fields(fields["flags"]), func(flag string) bool { return !instructions.MatchString(flag) })
	slices.Sort(features)
	return Processor{
		Name:     fields["model name"],
		Kind:     fields["vendor_id"] + " family " + fields["cpu family"] + " model " + fields["model"],
		Features: strings.Join(features, " "),
	}
}
