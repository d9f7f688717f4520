package main

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
)

// checkpoint holds the totals with the offsets that they were counted up to.
type checkpoint struct {
	path string

	Namespace string // keeps this job apart from all else on the broker
	Sent      bool
	Count     int
	Totals    map[string]int   // cents by shop
	Offsets   map[string]int64 // by queue ID
}

// loadCheckpoint returns a fresh checkpoint if there is no file yet.
func loadCheckpoint(path string) (*checkpoint, error) {
	c := &checkpoint{path: path}
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		c.Namespace, c.Totals, c.Offsets = "pull-"+rand.Text()[:8], map[string]int{}, map[string]int64{}
		return c, nil
	}
	if err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if decoder.Decode(c) != nil || !strings.HasPrefix(c.Namespace, "pull-") || c.Totals == nil || c.Offsets == nil {
		return nil, fmt.Errorf("%s exists, and is not a checkpoint of this job", path)
	}
	return c, nil
}

// save replaces the file in one step, so a crash leaves the old checkpoint or the new.
func (c *checkpoint) save() error {
	file, err := os.Create(c.path + ".new")
	if err != nil {
		return err
	}
	if err := cmp.Or(json.NewEncoder(file).Encode(c), file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), c.path)
}
