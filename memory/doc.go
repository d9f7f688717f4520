// Package memory is the backend for mem:// URLs: a broker inside the process,
// for tests and for programs that need no durability. Import it for its effect:
//
//	import _ "github.com/anymq/anymq/memory"
//
// mem:// is private to its client. mem://name is shared by the clients that give
// that name, and keeps its messages after they close.
//
// It is as strict as a real broker, never polls, and runs no goroutine while
// idle. It works inside [testing/synctest]. A named broker may pass from one
// bubble to the next, or out of one, but cannot serve both sides of a bubble's
// edge at once.
package memory
