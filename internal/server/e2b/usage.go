package e2b

// Usage is what a guest says that it uses. Sizes are in bytes.
type Usage struct {
	CPUPercent float64 `json:"cpuUsedPct"`
	MemUsed    int64   `json:"memUsed"`
	MemCache   int64   `json:"memCache"`
	MemTotal   int64   `json:"memTotal"`
	DiskUsed   int64   `json:"diskUsed"`
	DiskTotal  int64   `json:"diskTotal"`
}

// Within returns u with no figure past what a machine of these sizes can have.
func (u Usage) Within(memory, disk int64) Usage {
	memory, disk = clamp(u.MemTotal, memory), clamp(u.DiskTotal, disk)
	return Usage{
		CPUPercent: clamp(u.CPUPercent, 100),
		MemTotal:   memory, MemUsed: clamp(u.MemUsed, memory), MemCache: clamp(u.MemCache, memory),
		DiskTotal: disk, DiskUsed: clamp(u.DiskUsed, disk),
	}
}

func clamp[N int64 | float64](n, most N) N { return min(max(n, 0), most) }
