// Package callinfo tells a handler wrapper how its consumer will treat the
// handler's result, so that the application states each rule only once.
package callinfo

import "context"

// Info describes the consumer that calls a handler.
type Info struct {
	// Ordered is true for an ordered group.
	Ordered bool
	// LastAttempt is the attempt whose failure dead-letters a message, or 0 if none does.
	LastAttempt int
	// Commits reports whether a transacted handler's error commits anyway. It is
	// nil if none does.
	Commits func(err error) bool
}

type key struct{}

// With returns a context that carries info.
func With(ctx context.Context, info Info) context.Context {
	return context.WithValue(ctx, key{}, info)
}

// Of returns what ctx carries, or the zero Info.
func Of(ctx context.Context) Info {
	info, _ := ctx.Value(key{}).(Info)
	return info
}

// InConsumer reports whether ctx comes from a Push consumer.
func InConsumer(ctx context.Context) bool { return ctx.Value(key{}) != nil }
