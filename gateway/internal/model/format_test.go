package model

import "testing"

func depthOf(p *place) int {
	if p == nil || p.members == nil && p.element == nil {
		return 0
	}
	deepest := depthOf(p.element)
	for _, m := range p.members {
		deepest = max(deepest, depthOf(m.place))
	}
	return deepest + 1
}

func TestTheScannerHasRoomForTheDeepestPlace(t *testing.T) {
	if depth := depthOf(document); depth > maxDepth {
		t.Errorf("a place is %d deep: raise maxDepth", depth)
	}
}
