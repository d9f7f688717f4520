package main

import (
	"runtime"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

// meter is the process's clock, CPU time and allocations at one moment.
type meter struct {
	at     time.Time
	cpu    time.Duration
	allocs uint64
	// idle is the machine's, over all its cores: it is exact, whereas the kernel
	// only samples busy time. Both are zero where there is no /proc.
	idle  time.Duration
	cores int
}

func readMeter() meter {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // fails only on a bad argument
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	var stat procfs.Stat
	if proc, err := procfs.NewDefaultFS(); err == nil {
		stat, _ = proc.Stat()
	}
	return meter{
		at: time.Now(), cpu: time.Duration(usage.Utime.Nano() + usage.Stime.Nano()), allocs: memory.Mallocs,
		idle: time.Duration((stat.CPUTotal.Idle + stat.CPUTotal.Iowait) * float64(time.Second)), cores: len(stat.CPU),
	}
}

func startMeter() meter {
	runtime.GC()
	return readMeter()
}

// othersSince is the CPU time of every other process: the brokers.
func (m meter) othersSince(start meter) time.Duration {
	return max(time.Duration(m.cores)*m.at.Sub(start.at)-(m.idle-start.idle)-(m.cpu-start.cpu), 0)
}
