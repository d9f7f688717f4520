package main

import (
	"fmt"
	"log"
	"os"
	"path/filepath"
	"runtime/pprof"
)

// profile starts the CPU profile of one measured part, if -cpuprofile asks for it. Each round has a file of its own,
// and go tool pprof adds up the files that it is given.
func (t *trial) profile(name string) (stop func()) {
	if *profiles == "" || name == "" {
		return func() {}
	}
	file, err := os.Create(filepath.Join(*profiles, fmt.Sprintf("%s-%s-%d-%s-%s.pprof", t.backend, name, t.size, t.contender.name, t.name)))
	if err == nil {
		err = pprof.StartCPUProfile(file)
	}
	if err != nil {
		log.Print("no profile: ", err)
	}
	return func() {
		pprof.StopCPUProfile()
		file.Close()
	}
}
