package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/api"
)

const checkpointEvery = 1000

var errCrash = errors.New("planned crash")

// addUp is the job: it goes on from the checkpoint until it has counted every
// sale. If crashAt is not 0, it drops everything at that count.
func addUp(ctx context.Context, client *anymq.Client, path string, delay time.Duration, crashAt int) (map[string]int, error) {
	state, err := loadCheckpoint(path)
	if err != nil {
		return nil, err
	}
	// With no group, the offsets are ours to keep.
	consumer, err := client.Pull(ctx, api.PullOptions{Subscriptions: []api.Subscription{{Topic: "sales"}}, Await: time.Minute})
	if err != nil {
		return nil, err
	}
	defer consumer.Close(ctx)
	if err := resume(ctx, consumer, state); err != nil {
		return nil, err
	}

	for saved := state.Count; state.Count < sales; time.Sleep(delay) {
		records, err := consumer.Poll(ctx, 100)
		if err != nil {
			return nil, err
		}
		if len(records) == 0 {
			return nil, fmt.Errorf("the topic ends after %d of %d sales", state.Count, sales)
		}
		for _, r := range records {
			cents, err := strconv.Atoi(string(r.Body))
			if err != nil {
				return nil, fmt.Errorf("offset %d of %s: %w", r.Offset, r.Queue, err)
			}
			state.Totals[r.Key] += cents
			if state.Count++; state.Count == crashAt {
				fmt.Println("crash at", state.Count)
				return nil, errCrash
			}
		}
		if state.Count >= saved+checkpointEvery {
			for queue, offset := range consumer.Positions() {
				state.Offsets[queue.ID] = offset
			}
			if err := state.save(); err != nil {
				return nil, err
			}
			saved = state.Count
			fmt.Println("checkpoint at", saved)
		}
	}
	return state.Totals, nil
}

// resume takes all the topic's queues, each from its saved offset or else its start.
func resume(ctx context.Context, consumer api.PullConsumer, state *checkpoint) error {
	queues, err := consumer.Queues(ctx, "sales")
	if err != nil {
		return err
	}
	if err := consumer.Assign(ctx, queues...); err != nil {
		return err
	}
	for id, offset := range state.Offsets {
		if err := consumer.Seek(ctx, api.Queue{Topic: "sales", ID: id}, api.AtOffset(offset)); err != nil {
			return err
		}
	}
	fmt.Println("start at", state.Count)
	return nil
}
