package vmm

func ticks() uint64
