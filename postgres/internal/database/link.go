package database

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/internal/kit/sqlbroker/sqldb"
)

const (
	// heartbeat is how long the link may go unused before it is tested.
	heartbeat = 2 * time.Second
	// silenceLimit is how long the server may take to answer on the link.
	silenceLimit = 10 * time.Second
	// notifyGap is the least time between a client's notifications. Each wakes every listener of the
	// database, and their commits take turns.
	notifyGap = 2 * time.Millisecond

	// A notification need not survive a crash, so it waits for no disk while it has its turn.
	notifySQL = "SELECT set_config('synchronous_commit', 'off', true), pg_notify($1, $2)"
)

var errSilent = fmt.Errorf("PostgreSQL has not answered in %v", silenceLimit)

// link is the connection that a client keeps for signals.
type link struct {
	conn   *pgconn.PgConn
	pooled bool
	// alive ends, with the cause, when the link is lost or the client closes.
	alive context.Context
	lose  context.CancelCauseFunc
}

func (l *link) Alive() bool { return l.alive.Err() == nil }

func (db *DB) dial(ctx context.Context, _ int) (*link, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, callLimit, errCallLimit)
	defer cancel()
	l, err := db.takeLink(ctx)
	if err != nil {
		return nil, failure(ctx, err, api.ErrUnavailable)
	}
	ctx, cancel = context.WithTimeoutCause(ctx, silenceLimit, errSilent)
	defer cancel()
	if err := l.listen(ctx, db.channel); err != nil {
		l.close(ctx)
		return nil, failure(ctx, err, api.ErrUnavailable)
	}
	l.alive, l.lose = context.WithCancelCause(db.tasks.Context())
	return l, nil
}

func (db *DB) takeLink(ctx context.Context) (*link, error) {
	taken, err := db.pool.Take(ctx)
	if err != nil {
		return nil, err
	}
	taken.Config = taken.Config.Copy()
	taken.Config.OnNotification = func(conn *pgconn.PgConn, n *pgconn.Notification) {
		if n.Channel == db.channel && n.PID != conn.PID() { // the client has told itself already
			decodeSignals(n.Payload, db.hear)
		}
	}
	// A wait for notifications is cut short all the time, which must not reach the server, whatever the
	// application's pool does on a cancel. Nor does the link run anything that is worth a dial to cancel.
	taken.Config.BuildContextWatcherHandler = func(conn *pgconn.PgConn) ctxwatch.Handler {
		return &pgconn.DeadlineContextWatcherHandler{Conn: conn.Conn()}
	}
	taken.Config.DialFunc = func(context.Context, string, string) (net.Conn, error) { return nil, net.ErrClosed }
	conn, err := pgconn.Construct(taken)
	return &link{conn: conn}, err
}

// listen does not listen through a pooler, where that would stay with a session that other clients use next.
func (l *link) listen(ctx context.Context, channel string) error {
	s, err := sessionOf(ctx, l.conn)
	if err != nil {
		return err
	}
	if l.pooled = s.pooled; l.pooled {
		return nil
	}
	return l.conn.Exec(ctx, "LISTEN "+channel).Close()
}

func (l *link) close(ctx context.Context) {
	_ = l.conn.Close(ctx)
	_ = l.conn.Conn().Close() // after a failure, pgx would wait for the server to close it
	<-l.conn.CleanupDone()
}

// watch serves the link until it is lost or the client closes.
func (db *DB) watch(ctx context.Context, l *link) error {
	defer l.close(db.forced)
	if db.reporter.Trouble() != nil {
		db.log.Info("PostgreSQL is reachable again")
	}
	db.reporter.Report(api.Connected, nil)
	db.hear(sqldb.Everything)

	for {
		err := l.receiveUntil(ctx, notifyGap)
		if err == nil {
			due, cancel := kit.Bind(ctx, db.unsent.waiting())
			err = l.receiveUntil(due, heartbeat)
			cancel()
		}
		closing := ctx.Err() != nil
		if err == nil {
			err = db.notify(l, closing)
		}
		if err != nil || closing {
			l.lose(err)
			return err
		}
	}
}

// receiveUntil hears signals until ctx ends or the time is up. It fails only if the link does.
func (l *link) receiveUntil(ctx context.Context, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for ctx.Err() == nil {
		if err := l.conn.WaitForNotification(ctx); err != nil && (ctx.Err() == nil || l.conn.IsClosed()) {
			return fmt.Errorf("%w: %w", api.ErrUnavailable, kit.Detail(err))
		}
	}
	return nil
}

// notify sends the signals that wait, also when the client is closing: a program that sends one
// message and ends should still wake its readers. With none to send, it tests the link.
func (db *DB) notify(l *link, closing bool) error {
	ctx, cancel := context.WithTimeoutCause(db.forced, silenceLimit, errSilent)
	defer cancel()
	var err error
	if signals := db.unsent.take(); len(signals) > 0 {
		_, err = l.conn.ExecParams(ctx, notifySQL, [][]byte{[]byte(db.channel), encodeSignals(signals)}, nil, nil, nil).Close()
	} else if !closing {
		err = l.conn.Ping(ctx)
	}
	// A server that refuses a notification is still there, and its readers poll.
	if err != nil && l.conn.IsClosed() {
		return failure(ctx, err, api.ErrUnavailable)
	}
	return nil
}

// down is told when the link is lost, and of each failed dial.
func (db *DB) down(err error) {
	if db.opened.Load() && db.reporter.Trouble() == nil {
		db.log.Warn("PostgreSQL is unreachable", "error", err)
		db.pool.Reset()
	}
	db.reporter.Report(api.Disconnected, err)
}
