package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"time"

	"github.com/anymq/anymq/api"
)

// work does one job at a time until ctx ends, and then finishes the one it has.
// If it is killed, that job goes to another worker.
func work(ctx context.Context, at place, name string) error {
	client, err := at.open(ctx, name)
	if err != nil {
		return err
	}
	signature := map[string]string{"worker": name, "process": strconv.Itoa(os.Getpid())}
	err = client.Push(api.PushOptions{Group: "workers", Concurrency: 1}, func(ctx context.Context, job *api.Delivery) error {
		takes, err := time.ParseDuration(string(job.Body))
		if err != nil {
			return api.Reject(err) // trying again would not help
		}
		// A job may take as long as it needs: its lease is renewed meanwhile.
		select {
		case <-time.After(takes):
		case <-ctx.Done():
			return ctx.Err()
		}
		_, err = client.Send(ctx, api.Message{Topic: "reports", Headers: signature, Body: []byte(job.ID)})
		return err
	}).Run(ctx)
	return cmp.Or(err, client.Close(context.Background()))
}

// workInChild is work in a process of its own, which stops when its input is closed.
func workInChild(ctx context.Context, at place, name string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	child := exec.Command(self, "-url", at.url, "-join", at.namespace, "-worker", name)
	child.Stderr = os.Stderr
	input, err := child.StdinPipe()
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { input.Close() })()
	if err := child.Run(); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// untilInputEnds stops a worker when its manager says so, or dies.
func untilInputEnds(ctx context.Context) context.Context {
	ctx, stop := context.WithCancel(ctx)
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
	}()
	return ctx
}
