package conformance_test

import (
	"testing"

	"github.com/anymq/anymq/conformance"
	_ "github.com/anymq/anymq/memory"
)

func TestMemory(t *testing.T) {
	t.Parallel()
	conformance.Run(t, conformance.Harness{URL: "mem://conformance"})
}
