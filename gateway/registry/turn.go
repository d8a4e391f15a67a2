package registry

import (
	"context"

	"postern/gateway/internal/memory"
)

// turnCost lets one request read dates for each 2 MiB of limits.memory.
const turnCost = 704 << 10

// awaitTurn bounds how many requests read dates at once. Each holds one answer while it
// waits for room for the next, so a crowd of them would fill the budget and stand still.
func awaitTurn(ctx context.Context) (end func(), err error) {
	lease := memory.From(ctx)
	// It waits without its own buffers, whose room those before it may need.
	buffers := lease.Held(memory.Request)
	lease.Give(memory.Request, buffers)
	if err := lease.Take(ctx, memory.Request, buffers+turnCost); err != nil {
		return nil, err
	}
	return func() { lease.Give(memory.Request, turnCost) }, nil
}
