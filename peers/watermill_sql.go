package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	wsql "github.com/ThreeDotsLabs/watermill-sql/v4/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"
)

// watermillSQLEndpoint is watermill-sql's default schema: a log, with an offset for each group.
type watermillSQLEndpoint struct {
	*watermillEndpoint
	db   *database
	pool *pgxpool.Pool
}

func openWatermillSQL(ctx context.Context, t *trial) (endpoint, error) {
	pool, err := t.db.openPool(ctx)
	if err != nil {
		return nil, err
	}
	db := wsql.BeginnerFromPgx(pool)
	schema := wsql.DefaultPostgreSQLSchema{GeneratePayloadType: func(string) string { return "BYTEA" }, SubscribeBatchSize: readAhead}
	publisher, err := wsql.NewPublisher(db, wsql.PublisherConfig{SchemaAdapter: schema}, watermill.NopLogger{})
	if err != nil {
		return nil, err
	}
	subscriber, err := wsql.NewSubscriber(db, wsql.SubscriberConfig{
		ConsumerGroup: t.name, SchemaAdapter: schema, OffsetsAdapter: wsql.DefaultPostgreSQLOffsetsAdapter{}, PollInterval: time.Millisecond,
	}, watermill.NopLogger{})
	if err != nil {
		return nil, err
	}
	e := &watermillEndpoint{name: t.name, publisher: publisher, subscriber: subscriber}
	return watermillSQLEndpoint{e, t.db, pool}, subscriber.SubscribeInitialize(t.name)
}

func (e watermillSQLEndpoint) close(ctx context.Context) error {
	defer e.pool.Close()
	return e.watermillEndpoint.close(ctx)
}

func (e watermillSQLEndpoint) sendBatches(_ context.Context, bodies [][]byte) error {
	for chunk := range slices.Chunk(bodies, perBatch) {
		var messages []*message.Message
		for _, body := range chunk {
			messages = append(messages, message.NewMessage(watermill.NewUUID(), body))
		}
		if err := e.publisher.Publish(e.name, messages...); err != nil {
			return err
		}
	}
	return nil
}

func (e watermillSQLEndpoint) push(ctx context.Context, handle func([]byte)) error {
	return errors.Join(e.db.analyze(ctx), e.watermillEndpoint.push(ctx, handle))
}
