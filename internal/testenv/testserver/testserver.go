// Package testserver is what test brokers and test databases share: installing a product once, free ports on
// loopback, processes that die with the test, and the rule for skipping.
package testserver

import (
	"os"
	"testing"
)

// StartVariable is the environment variable that, set to 1, lets tests install and start servers.
const StartVariable = "ANYMQ_TEST_START_BROKERS"

// RequireStart skips the test, or fails it in CI, unless it may install and start the product.
func RequireStart(t testing.TB, product string) {
	t.Helper()
	if os.Getenv(StartVariable) != "1" {
		SkipOutsideCI(t, product, StartVariable+" is not 1")
	}
}

// SkipOutsideCI skips the test. Where CI is set it fails instead, so that a green run has tested every product.
func SkipOutsideCI(t testing.TB, product, reason string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("CI must test %s, but %s; run `make test`", product, reason)
	}
	t.Skipf("skipping %s: %s; `make test` runs it", product, reason)
}

// Slow reports whether tests should take their long forms, for which CI has no time.
func Slow() bool { return os.Getenv("ANYMQ_TEST_SLOW") == "1" }

// RequireSlow skips the test unless [Slow].
func RequireSlow(t testing.TB) {
	t.Helper()
	if !Slow() {
		t.Skip("ANYMQ_TEST_SLOW is not 1; `make matrix` sets it")
	}
}
