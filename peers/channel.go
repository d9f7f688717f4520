package main

import (
	"bytes"
	"context"
)

var channelOf = contender{name: "channel", open: func(context.Context, *trial) (endpoint, error) {
	return make(channelEndpoint, readAhead), nil
}}

// channelEndpoint is a Go channel with the two copies that the contract needs. The sender may reuse its body after
// the send, and a handler may change its own without changing what a retry would get.
type channelEndpoint chan []byte

// close ends the workers. They outlive push, which spares each message a select.
func (e channelEndpoint) close(context.Context) error {
	close(e)
	return nil
}

func (e channelEndpoint) send(_ context.Context, body []byte) error {
	e <- bytes.Clone(body)
	return nil
}

func (e channelEndpoint) push(ctx context.Context, handle func([]byte)) error {
	for range workers {
		go func() {
			for body := range e {
				handle(bytes.Clone(body))
			}
		}()
	}
	<-ctx.Done()
	return nil
}
