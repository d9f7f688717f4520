package main

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"
)

const (
	bareClaimers = 2

	bareSchema = `CREATE TABLE jobs (
		id BIGSERIAL PRIMARY KEY, due_at TIMESTAMPTZ NOT NULL DEFAULT now(), attempt INT NOT NULL DEFAULT 0, body BYTEA NOT NULL);
		CREATE INDEX ON jobs (due_at, id)`
	bareClaim = `UPDATE jobs SET due_at = now() + interval '1 minute', attempt = attempt + 1 WHERE id = ANY (ARRAY(
		SELECT id FROM jobs WHERE due_at <= now() ORDER BY due_at, id LIMIT $1 FOR UPDATE SKIP LOCKED)) RETURNING id, body`
)

var bareOf = contender{name: "bare", open: func(ctx context.Context, t *trial) (endpoint, error) {
	pool, err := t.db.openPool(ctx)
	if err == nil {
		_, err = pool.Exec(ctx, bareSchema)
	}
	return bareEndpoint{t.db, pool}, err
}}

// bareEndpoint is the least that a queue with leases asks of PostgreSQL: one statement claims a batch, and one deletes it.
type bareEndpoint struct {
	db   *database
	pool *pgxpool.Pool
}

func (e bareEndpoint) close(context.Context) error {
	e.pool.Close()
	return nil
}

func (e bareEndpoint) send(ctx context.Context, body []byte) error {
	return e.sendBatches(ctx, [][]byte{body})
}

func (e bareEndpoint) sendBatches(ctx context.Context, bodies [][]byte) error {
	for chunk := range slices.Chunk(bodies, perBatch) {
		if _, err := e.pool.Exec(ctx, `INSERT INTO jobs (body) SELECT unnest($1::BYTEA[])`, chunk); err != nil {
			return err
		}
	}
	return nil
}

// push holds as many messages as anymq reads ahead. It only drains a backlog, and so never waits for a message.
func (e bareEndpoint) push(ctx context.Context, handle func([]byte)) error {
	if err := e.db.analyze(ctx); err != nil {
		return err
	}
	var claimers errgroup.Group
	for range bareClaimers {
		claimers.Go(func() error { return e.drain(context.WithoutCancel(ctx), handle) })
	}
	if err := claimers.Wait(); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}

func (e bareEndpoint) drain(ctx context.Context, handle func([]byte)) error {
	for {
		rows, _ := e.pool.Query(ctx, bareClaim, readAhead/bareClaimers) // the rows have the error too
		var id int64
		var body []byte
		var handled []int64
		if _, err := pgx.ForEachRow(rows, []any{&id, &body}, func() error {
			handle(body)
			handled = append(handled, id)
			return nil
		}); err != nil || len(handled) == 0 {
			return err
		}
		if _, err := e.pool.Exec(ctx, `DELETE FROM jobs WHERE id = ANY ($1)`, handled); err != nil {
			return err
		}
	}
}
