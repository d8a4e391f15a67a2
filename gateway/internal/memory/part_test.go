package memory

import (
	"testing"

	"postern/test/want"
)

func TestAPartSharesTheRoomOfItsWholeAndReturnsOnlyItsOwn(t *testing.T) {
	const limit, beyondShare = 16 << 20, 5 << 20
	budget := NewBudget(limit, nil)
	whole := budget.NewLease()
	want.NoError(t, whole.Take(t.Context(), Work, beyondShare))
	want.Equal(t, budget.NewLease().TryTake(Work, 1<<20), false)

	part := whole.NewPart()
	want.NoError(t, part.Take(t.Context(), Work, 1<<20))
	want.Equal(t, part.TryTake(Work, 1<<20), true)
	want.Error(t, part.Take(t.Context(), Work, limit/2), "limits.memory")
	want.Equal(t, budget.Held(), beyondShare+2<<20)
	part.Close()
	want.Equal(t, part.TryTake(Work, 1), false)
	want.Equal(t, budget.Held(), beyondShare)

	late := whole.NewPart()
	want.NoError(t, late.Take(t.Context(), Work, 1))
	whole.Close()
	late.Close()
	want.Equal(t, budget.Held(), 0)
}
