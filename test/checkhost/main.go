//go:build linux

// Command checkhost runs the promises and the start-up benchmark on this host's KVM, and prints one page.
// It finds postern, e2e.test and bench beside itself. Its status is 1 unless all is well.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"

	"postern/internal/machine/host"
	"postern/internal/machine/image"
)

const tests = "^Test(Promise|SnapshotOfALargeGuest|LifecycleHoldsTheGuestToItsRates)"

var (
	folder = flag.String("firecracker", "", "a folder with firecracker and jailer, in place of the official release")
	rounds = flag.Int("rounds", 3, "how often the benchmark measures each")
)

// A check has the folder of the programs that it runs, and all that they printed.
type check struct {
	bin string
	log *os.File
}

func main() {
	flag.Parse()
	if err := run(); err != nil {
		fmt.Println("\nFAILED:", err)
		os.Exit(1)
	}
	fmt.Println("\nThis host keeps the promises.")
}

func run() error {
	if err := host.CheckKVM(); err != nil {
		return fmt.Errorf("this check needs KVM: %w", err)
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	c := check{bin: filepath.Dir(self)}
	c.log, err = os.Create(filepath.Join(c.bin, "check-host.log"))
	if err != nil {
		return err
	}
	defer c.log.Close()
	origin, err := c.chooseFirecracker()
	if err != nil {
		return err
	}
	if err := errors.Join(os.Setenv("POSTERN_TEST_KVM", "1"), os.Setenv("POSTERN_TEST_BIN", c.bin)); err != nil {
		return err
	}
	for _, part := range []func() error{func() error { return c.describeHost(origin) }, c.promises, c.startUp} {
		if err := part(); err != nil {
			return fmt.Errorf("%w (all output is in %s)", err, c.log.Name())
		}
	}
	return nil
}

// chooseFirecracker puts it first on PATH, and says where it is from.
func (c check) chooseFirecracker() (origin string, err error) {
	dir := *folder
	origin = "not checked against the official release"
	if dir == "" {
		release := image.Firecracker()
		origin = "the official " + release.Version + ", checked by its SHA-256"
		dir, err = download(release, filepath.Join(c.bin, "official"))
		if err != nil {
			return "", err
		}
	}
	dir, err = filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	for _, name := range []string{"firecracker", "jailer"} {
		if _, err := exec.LookPath(filepath.Join(dir, name)); err != nil {
			return "", err
		}
	}
	return origin, os.Setenv("PATH", dir+":"+os.Getenv("PATH")+":/usr/sbin")
}

// download leaves the user's own Firecracker alone, since paused sandboxes may need it.
func download(release image.Release, cache string) (dir string, err error) {
	const variable = "XDG_CACHE_HOME"
	own := os.Getenv(variable)
	if err := os.Setenv(variable, cache); err != nil {
		return "", err
	}
	err = release.Install(context.Background(), os.Stderr)
	return filepath.Join(cache, "postern/bin"), errors.Join(err, os.Setenv(variable, own))
}

// output runs one of the programs. What it prints also goes to the log.
func (c check) output(program string, args ...string) (string, error) {
	said, err := exec.Command(filepath.Join(c.bin, program), args...).CombinedOutput()
	fmt.Fprintf(c.log, "$ %s %s\n%s\n", program, strings.Join(args, " "), said)
	if err != nil {
		err = fmt.Errorf("%s: %w", program, err)
	}
	return string(said), err
}

func (c check) describeHost(origin string) error {
	version, err := c.output("postern", "version")
	if err != nil {
		return err
	}
	kernel, _ := os.ReadFile("/proc/sys/kernel/osrelease") // The page does without it.
	confinement := "under its jailer"
	if os.Geteuid() != 0 {
		confinement = "without its jailer, which needs root"
	}
	fmt.Printf("# %s\n\nLinux %s, on %d cores of %s.\nFirecracker runs %s, and is %s.\n",
		strings.TrimSpace(version), strings.TrimSpace(string(kernel)), runtime.NumCPU(), host.ThisProcessor(), confinement, origin)
	report, err := c.output("postern", "doctor")
	fmt.Print("\n## Host\n\n", report)
	return err
}

var (
	testResult = regexp.MustCompile(`(?m)^--- (PASS|FAIL|SKIP): (\S+) \((\S+)\)`)
	pauseSizes = regexp.MustCompile(`pause: (.*)`)
)

func (c check) promises() error {
	fmt.Print("\n## Promises\n\n")
	said, err := c.output("e2e.test", "-test.v", "-test.parallel=1", "-test.timeout=2h", "-test.run="+tests)
	results := testResult.FindAllStringSubmatch(said, -1)
	for _, result := range results {
		fmt.Printf("%-7s %-50s %s\n", result[1], result[2], result[3])
		if result[1] == "SKIP" && err == nil {
			err = errors.New(result[2] + " could not run here")
		}
	}
	if sizes := pauseSizes.FindStringSubmatch(said); sizes != nil {
		fmt.Printf("\nPaused, %s.\n", sizes[1])
	}
	if err == nil && results == nil {
		return errors.New("no test ran")
	}
	return err
}

func (c check) startUp() error {
	fmt.Print("\n## Start-up\n\n")
	said, err := c.output("bench", "-postern", filepath.Join(c.bin, "postern"), "-rounds", strconv.Itoa(*rounds), "create")
	_, tables, _ := strings.Cut(said, "## create\n\n")
	fmt.Printf("%.2000s", cmp.Or(tables, said))
	return err
}
