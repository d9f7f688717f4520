package main

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/api"
)

// idle gives the percent of a core that one waiting consumer, with its client, adds
// to this process and to the rest of the machine: the brokers. It takes many to
// stand out from what a broker burns alone.
var idle = ownScript("idle", func(ctx context.Context, t *trial, e *anymqEndpoint, name string) error {
	const consumers, settling = 20, 2 * time.Second
	if readMeter().cores == 0 {
		return errors.New("the machine's load cannot be read without /proc/stat")
	}
	time.Sleep(settling)
	clientAlone, brokerAlone := coresInUse()
	waiting, stop := context.WithCancel(ctx)
	defer stop()
	var group errgroup.Group
	for range consumers {
		group.Go(func() error {
			client, err := anymq.Open(ctx, t.url, nil)
			if err != nil {
				return err
			}
			err = client.Push(e.options, func(context.Context, *api.Delivery) error { return nil }).Run(waiting)
			return errors.Join(err, client.Close(ctx))
		})
	}
	time.Sleep(settling)
	client, broker := coresInUse()
	stop()
	t.note(name+"-client-percent", 100*(client-clientAlone)/consumers)
	if t.backend != "memory" {
		t.note(name+"-broker-percent", 100*(broker-brokerAlone)/consumers)
	}
	return group.Wait()
})

// coresInUse watches this process, and all others, for ten seconds.
func coresInUse() (own, others float64) {
	start := startMeter()
	time.Sleep(10 * time.Second)
	end := readMeter()
	took := end.at.Sub(start.at).Seconds()
	return (end.cpu - start.cpu).Seconds() / took, end.othersSince(start).Seconds() / took
}
