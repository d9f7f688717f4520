package database

import (
	"context"
	"strconv"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
)

const (
	sessionKey = "anymq"
	// transactionTimeoutSince is the first version of the server that has that setting.
	transactionTimeoutSince = 170000
)

// session is what is known of a connection. It stays with the connection, so clients that borrow
// from one pool share it.
type session struct {
	// pooled means that each transaction may reach another session of the server, so that nothing
	// can be left there for the next.
	pooled  bool
	version int
	types   *pgtype.Map
	// prepared holds the name of each statement that the server has kept, by its SQL.
	prepared map[string]string
}

var statementNumbers atomic.Int64

func newStatementName() string { return "anymq_" + strconv.FormatInt(statementNumbers.Add(1), 10) }

func sessionOf(ctx context.Context, conn *pgconn.PgConn) (*session, error) {
	if s, ok := conn.CustomData()[sessionKey].(*session); ok {
		return s, nil
	}
	result := conn.ExecParams(ctx, "SELECT pg_backend_pid(), current_setting('server_version_num')", nil, nil, nil, nil).Read()
	if result.Err != nil {
		return nil, result.Err
	}
	s := &session{types: pgtype.NewMap(), prepared: map[string]string{}}
	// A pooler greets a client before it has chosen a server's process, and so makes up an ID.
	s.pooled = string(result.Rows[0][0]) != strconv.FormatUint(uint64(conn.PID()), 10)
	s.version, _ = strconv.Atoi(string(result.Rows[0][1])) // unreadable is as good as old
	conn.CustomData()[sessionKey] = s
	return s, nil
}
