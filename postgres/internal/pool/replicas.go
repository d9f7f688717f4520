package pool

import "github.com/jackc/pgx/v5/pgconn"

const unreplicatedKey = "anymq unreplicated"

// noteUnreplicated knows the warning by its source, since its words are translated and its code is the general one.
func noteUnreplicated(conn *pgconn.PgConn, notice *pgconn.Notice) {
	if notice.Routine == "SyncRepWaitForLSN" {
		conn.CustomData()[unreplicatedKey] = true
	}
}

// TakeUnreplicated reports, once, that the server has warned of a commit whose wait for the
// synchronous replicas was cancelled. The warnings on an application's pool go to the application.
func TakeUnreplicated(conn *pgconn.PgConn) bool {
	_, warned := conn.CustomData()[unreplicatedKey]
	delete(conn.CustomData(), unreplicatedKey)
	return warned
}
