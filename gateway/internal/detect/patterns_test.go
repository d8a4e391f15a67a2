package detect

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"postern/test/want"
)

func TestABurstIsTwentyRefusalsWithinItsWindow(t *testing.T) {
	for gap, isBurst := range map[time.Duration]bool{burstWindow / (burstSize - 1): true, burstWindow / (burstSize - 2): false} {
		var b bursts
		now := time.Unix(1, 0)
		for range burstSize - 1 {
			want.Equal(t, b.add(now), false)
			now = now.Add(gap)
		}
		want.Equal(t, b.add(now), isBurst)
	}
}

func TestNamesLookLikeATunnelByTheirLengthOrTheirNumber(t *testing.T) {
	account := strings.Repeat("a1", 16)
	var seen tunnels
	isTunnel := func(name string) bool {
		_, found := seen.add(name)
		return found
	}
	want.Equal(t, isTunnel(account+".r2.storage.example"), false)
	want.Equal(t, isTunnel(account+"."+account+".long.example"), true)
	for i := range namesInDomain {
		want.Equal(t, isTunnel(fmt.Sprintf("n%d.many.example", i)), i == namesInDomain-1)
		want.Equal(t, isTunnel("same.one.example"), false)
	}
}
