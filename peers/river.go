package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/riverdriver/riversqlite"
	"github.com/riverqueue/river/rivermigrate"
)

// River fetches no more jobs than it has free workers. So it runs both with as many workers as the others have, and
// with the 2,000 of its own benchmark.
var (
	riverOf     = riverWith("river", workers)
	wideRiverOf = riverWith("river-2000", 2000)
)

func riverWith(name string, maxWorkers int) contender {
	return contender{name: name, open: func(ctx context.Context, t *trial) (endpoint, error) {
		if t.backend == "sqlite" {
			return openRiver(ctx, t, riversqlite.New(t.db.DB), maxWorkers, func() {})
		}
		pool, err := t.db.openPool(ctx)
		if err != nil {
			return nil, err
		}
		return openRiver(ctx, t, riverpgxv5.New(pool), maxWorkers, pool.Close)
	}}
}

type riverJob struct {
	Body []byte `json:"body"`
}

func (riverJob) Kind() string { return "bench" }

type riverEndpoint[Tx any] struct {
	db        *database
	client    *river.Client[Tx]
	handle    func([]byte)
	closePool func()
}

func openRiver[Tx any](ctx context.Context, t *trial, driver riverdriver.Driver[Tx], maxWorkers int, closePool func()) (endpoint, error) {
	migrator, err := rivermigrate.New(driver, &rivermigrate.Config{Logger: errorsOnly})
	if err != nil {
		return nil, err
	}
	if _, err := migrator.Migrate(ctx, rivermigrate.DirectionUp, nil); err != nil {
		return nil, err
	}
	e := &riverEndpoint[Tx]{db: t.db, closePool: closePool}
	kinds := river.NewWorkers()
	river.AddWorker(kinds, river.WorkFunc(func(_ context.Context, job *river.Job[riverJob]) error {
		e.handle(job.Args.Body)
		return nil
	}))
	e.client, err = river.NewClient(driver, &river.Config{
		// The default cooldown, 100 ms, would bound its rate. The interval is that of River's own benchmark.
		FetchCooldown: river.FetchCooldownMin, FetchPollInterval: 20 * time.Millisecond,
		Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: maxWorkers}}, Workers: kinds, Logger: errorsOnly,
	})
	return e, err
}

func (e *riverEndpoint[Tx]) close(context.Context) error {
	e.closePool()
	return nil
}

func (e *riverEndpoint[Tx]) send(ctx context.Context, body []byte) error {
	_, err := e.client.Insert(ctx, riverJob{body}, nil)
	return err
}

func (e *riverEndpoint[Tx]) sendBatches(ctx context.Context, bodies [][]byte) error {
	for chunk := range slices.Chunk(bodies, perBatch) {
		var jobs []river.InsertManyParams
		for _, body := range chunk {
			jobs = append(jobs, river.InsertManyParams{Args: riverJob{body}})
		}
		if _, err := e.client.InsertManyFast(ctx, jobs); err != nil {
			return err
		}
	}
	return nil
}

func (e *riverEndpoint[Tx]) push(ctx context.Context, handle func([]byte)) error {
	e.handle = handle
	running := context.WithoutCancel(ctx) // its end would be a hard stop
	if err := errors.Join(e.db.analyze(ctx), e.client.Start(running)); err != nil {
		return err
	}
	<-ctx.Done()
	return e.client.Stop(running)
}
