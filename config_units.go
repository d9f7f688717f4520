package anymq

import (
	"bytes"
	"errors"
	"math"
	"strconv"
	"strings"
	"time"
)

// Duration is a [time.Duration] that YAML and JSON spell as text with a unit, such
// as 500ms or 1h30m.
type Duration time.Duration

// String returns the duration as [time.Duration] does.
func (d Duration) String() string { return time.Duration(d).String() }

// MarshalText implements [encoding.TextMarshaler].
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler]. Only 0 needs no unit.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(string(text))
	if err != nil {
		return errors.New("expected a duration with a unit (ms, s, m or h), as in 500ms, 30s or 1h30m")
	}
	*d = Duration(parsed)
	return nil
}

// ByteSize is a number of bytes, which YAML and JSON may spell with a unit: kB, MB,
// GB and TB are powers of 1,000, and KiB, MiB, GiB and TiB of 1,024.
type ByteSize int64

var byteUnits = map[string]int64{
	"": 1, "b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12,
	"kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "tib": 1 << 40,
}

// UnmarshalText implements [encoding.TextUnmarshaler].
func (s *ByteSize) UnmarshalText(text []byte) error {
	unit := bytes.TrimLeft(text, "0123456789")
	n, err := strconv.ParseInt(string(text[:len(text)-len(unit)]), 10, 64)
	scale, known := byteUnits[strings.ToLower(string(bytes.TrimSpace(unit)))]
	if err != nil || !known || n > math.MaxInt64/scale {
		return errors.New("expected a whole number of bytes or of a unit, as in 65536, 64KiB or 10GB")
	}
	*s = ByteSize(n * scale)
	return nil
}

// UnmarshalJSON takes a number or a string.
func (s *ByteSize) UnmarshalJSON(text []byte) error {
	if string(text) == "null" {
		return nil
	}
	return s.UnmarshalText(bytes.Trim(text, `"`))
}

func (s ByteSize) int() int { return int(min(s, math.MaxInt)) }
