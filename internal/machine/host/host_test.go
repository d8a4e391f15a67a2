package host

import (
	"strings"
	"testing"
	"testing/fstest"

	"postern/test/want"
)

func TestEachRiskySettingGetsAdviceAndNoOther(t *testing.T) {
	const flaws, swaps = "sys/devices/system/cpu/vulnerabilities/", "Filename Type Size Used Priority\n"
	sound := map[string]string{
		"sys/devices/system/cpu/smt/active": "0\n",
		"proc/swaps":                        swaps + "/dev/zram0 partition 1 0 100\n",
		flaws + "mds":                       "Mitigation: Clear CPU buffers; SMT vulnerable\n",
		"sys/fs/cgroup/cgroup.controllers":  "cpuset cpu io memory pids\n",
	}
	for _, c := range []struct{ file, content, warning string }{
		{"sys/kernel/mm/ksm/run", "0\n", ""},
		{"sys/kernel/mm/ksm/run", "1\n", "KSM: on"},
		{"sys/devices/system/cpu/smt/active", "1\n", "SMT: on"},
		{"proc/swaps", swaps + "/swapfile file 1 0 -2\n", "swap: /swapfile"},
		{flaws + "retbleed", "Vulnerable\n", "mitigations: open to retbleed"},
		{flaws + "itlb_multihit", "KVM: Vulnerable\n", "mitigations: open to itlb_multihit"},
		{"sys/fs/cgroup/cgroup.controllers", "cpuset memory pids\n", "cgroups: no cpu controller of version 2"},
	} {
		root := fstest.MapFS{}
		for name, content := range sound {
			root[name] = &fstest.MapFile{Data: []byte(content)}
		}
		root[c.file] = &fstest.MapFile{Data: []byte(c.content)}
		warnings := ""
		for _, setting := range Settings(root) {
			if setting.Advice != "" {
				warnings += setting.Name + ": " + setting.Found
			}
		}
		want.Equal(t, warnings, c.warning)
	}
}

func TestAProcessorIsItsModelAndItsInstructions(t *testing.T) {
	const cpuinfo = "processor\t: 0\nvendor_id\t: AuthenticAMD\ncpu family\t: 25\nmodel\t\t: 1\nmodel name\t: AMD EPYC 7R13\n" +
		"flags\t\t: fpu sse2 ibrs avx2 md_clear aes\n\nprocessor\t: 1\nmodel\t\t: 2\n"
	want.Equal(t, readProcessor(strings.NewReader(cpuinfo)), Processor{"AMD EPYC 7R13", "AuthenticAMD family 25 model 1", "aes avx2 sse2"})
}
