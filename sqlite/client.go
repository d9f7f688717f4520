package sqlite

import (
	"context"
	"sync"
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/internal/kit/sqlbroker/sqldb"
)

// client is one client's share of a file. It is a [sqldb.DB].
type client struct {
	file  *file
	heard func(sqldb.Signal)

	events            kit.Events
	presence, writing *kit.Reporter

	life    context.Context
	endLife context.CancelCauseFunc
	// calls is held for reading by every call, so that Close can wait for them.
	calls   sync.RWMutex
	release func() error
}

func openClient(ctx context.Context, cfg driver.Config) (*client, error) {
	f, err := acquireFile(ctx, cfg.Addrs[0])
	if err != nil {
		return nil, err
	}
	c := &client{file: f, release: sync.OnceValue(f.release)}
	c.life, c.endLife = context.WithCancelCause(context.Background())
	c.presence, c.writing = c.events.NewReporter(), c.events.NewReporter()
	c.events.Listen(func(event api.ConnectionEvent) {
		if event.Err != nil {
			cfg.Logger.Warn("cannot write to the database", "error", event.Err)
		} else {
			cfg.Logger.Info("the database takes writes again")
		}
		cfg.OnConnection(event)
	})
	return c, nil
}

func (c *client) Dialect() *sqldb.Dialect { return dialect }

func (c *client) Poll() time.Duration { return sqldb.MaxPoll }

// Reconnects counts from the loss, since calls work again before the file's return is noticed.
func (c *client) Reconnects() int { return int(c.file.signals.losses.Load()) }

func (c *client) Listen(heard func(sqldb.Signal)) {
	c.heard = heard
	c.file.signals.add(c)
}

func (c *client) Read(ctx context.Context, statements ...sqldb.Statement) error {
	return c.call(ctx, func(ctx context.Context) error {
		return explain(ctx, c.file.path, c.file.readers.read(ctx, statements...))
	})
}

func (c *client) Write(ctx context.Context, statements ...sqldb.Statement) error {
	return c.Transact(ctx, func(tx sqldb.Tx) error { return tx.Do(ctx, statements...) })
}

func (c *client) Transact(ctx context.Context, f func(sqldb.Tx) error) error {
	return c.call(ctx, func(ctx context.Context) error {
		err := c.file.writer.transact(ctx, f)
		if err == nil {
			c.writing.Report(api.Connected, nil)
		} else if ctx.Err() == nil && codeOf(err) != 0 && kit.IsTemporary(err) {
			c.writing.Report(api.Blocked, err)
		}
		return err
	})
}

// call runs f with a context that Close ends too.
func (c *client) call(ctx context.Context, f func(context.Context) error) error {
	c.calls.RLock()
	defer c.calls.RUnlock()
	if c.life.Err() != nil {
		return api.ErrClosed
	}
	ctx, cancel := kit.Bind(ctx, c.life)
	defer cancel()
	return f(ctx)
}

// reportFile is told why the file is gone, or nil when it is back.
func (c *client) reportFile(err error) {
	if err != nil {
		c.presence.Report(api.Disconnected, err)
	} else {
		c.presence.Report(api.Connected, nil)
	}
}

func (c *client) Close(context.Context) error {
	c.events.Listen(nil)
	c.endLife(api.ErrClosed)
	c.file.signals.remove(c)
	c.calls.Lock()
	defer c.calls.Unlock()
	return c.release()
}
