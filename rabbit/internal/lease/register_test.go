package lease_test

// The tests on a real broker open a whole client, which only an external test can import.
import _ "github.com/anymq/anymq/rabbit"
