package main

import (
	"context"
	"fmt"
	"strconv"
	"sync/atomic"
)

const orderedKeys = 1000

var keyNames = func() (names [orderedKeys]string) {
	for i := range names {
		names[i] = "key" + strconv.Itoa(i)
	}
	return names
}()

// unorderedOf is anymq's own Push on a plain group, with the same messages.
var unorderedOf = contender{name: "unordered", open: func(ctx context.Context, t *trial) (endpoint, error) {
	t.script.ordered = false
	return openAnymq(ctx, t)
}}

// ordered fails if a key's messages arrive in another order than they were sent in.
var ordered = script{cases: "ordered", keys: orderedKeys, ordered: true, play: func(ctx context.Context, t *trial, e endpoint) error {
	var latest [orderedKeys]atomic.Int64
	var overtaken atomic.Int64
	err := t.fillThenDrain(ctx, "", e.(fullEndpoint).sendBatches, "ordered", func(ctx context.Context, handle func([]byte)) error {
		return e.push(ctx, func(body []byte) {
			if n := int64(numberOf(body)); latest[n%orderedKeys].Swap(n) > n {
				overtaken.Add(1)
			}
			handle(body)
		})
	})
	if n := overtaken.Load(); err == nil && n > 0 && t.script.ordered {
		return fmt.Errorf("%d messages arrived after a later one of their key", n)
	}
	return err
}}
