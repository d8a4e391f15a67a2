//go:build linux

package modprobe

import (
	"fmt"
	"testing"

	"postern/test/want"
)

func TestModulesAreFoundByNameOrAlias(t *testing.T) {
	modules := index{
		deps:    "kernel/br_netfilter.ko: kernel/bridge.ko kernel/llc.ko\nkernel/bridge.ko: kernel/llc.ko\nkernel/llc.ko:\nkernel/loop.ko:\n",
		aliases: "alias rtnl-link-bridge bridge\nalias block-major-7-* loop\nalias both llc\nalias both loop\n",
		builtIn: "kernel/ext4.ko\n",
	}
	for name, files := range map[string]string{
		"br-netfilter":     "[[kernel/br_netfilter.ko kernel/bridge.ko kernel/llc.ko]]",
		"rtnl-link-bridge": "[[kernel/bridge.ko kernel/llc.ko]]",
		"block-major-7-3":  "[[kernel/loop.ko]]",
		"both":             "[[kernel/llc.ko] [kernel/loop.ko]]",
		"ext4":             "[]",
	} {
		found, err := modules.find(name)
		want.NoError(t, err)
		want.Equal(t, fmt.Sprint(found), files)
	}
	for _, name := range []string{"", "netfilter", "xt4", "block-major-70", "../loop", "*"} {
		_, err := modules.find(name)
		want.Error(t, err)
	}
}
