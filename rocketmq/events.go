package rocketmq

import (
	"sync"

	"github.com/anymq/anymq/api"
)

// events turns what connections and senders report into changes of state.
type events struct {
	mu    sync.Mutex
	tell  func(api.ConnectionEvent)
	state api.ConnectionState
	// down is nil while any broker is connected.
	down error
	// refused counts the sends that wait for a busy broker.
	refused int
	refusal error
}

func (e *events) listen(tell func(api.ConnectionEvent)) {
	e.change(func() { e.tell, e.down, e.state = tell, nil, api.Connected })
}

func (e *events) connection(err error) { e.change(func() { e.down = err }) }
func (e *events) block(cause error)    { e.change(func() { e.refused, e.refusal = e.refused+1, cause }) }
func (e *events) unblock()             { e.change(func() { e.refused-- }) }

func (e *events) change(apply func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	apply()
	now := api.ConnectionEvent{State: api.Connected}
	if e.down != nil {
		now = api.ConnectionEvent{State: api.Disconnected, Err: e.down}
	} else if e.refused > 0 {
		now = api.ConnectionEvent{State: api.Blocked, Err: e.refusal}
	}
	if now.State != e.state && e.tell != nil {
		e.tell(now)
	}
	e.state = now.State
}
