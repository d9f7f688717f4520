package sqlite

import (
	"context"
	"time"

	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/internal/kit/sqlbroker/sqldb"
)

// An application may run ANALYZE or PRAGMA optimize while the queue is nearly empty. SQLite
// then reads the whole table for every claim and ack, however large the backlog becomes.
// With no statistics it uses the indexes, so we delete those of our tables.

const (
	statisticsEvery = 2 * time.Second
	ofOurTables     = ` WHERE tbl IN ('anymq_messages', 'anymq_waiting', 'anymq_records', 'anymq_dead_letters',
		'anymq_queues', 'anymq_offsets', 'anymq_members', 'anymq_groups', 'anymq_topics')`
)

var (
	hasTable        = sqldb.NewQuery("{has table}")
	countStatistics = sqldb.NewQuery("SELECT count(*) FROM sqlite_stat1" + ofOurTables)
	dropStatistics  = []sqldb.Statement{
		sqldb.NewQuery("ANALYZE sqlite_schema").With(), // makes sqlite_stat4, if another library has left it out
		sqldb.NewQuery("DELETE FROM sqlite_stat1" + ofOurTables).With(),
		sqldb.NewQuery("DELETE FROM sqlite_stat4" + ofOurTables).With(),
		// Other connections read the statistics again only when the schema has changed.
		sqldb.NewQuery("CREATE VIEW anymq_reload AS SELECT 1").With(),
		sqldb.NewQuery("DROP VIEW anymq_reload").With(),
		sqldb.NewQuery("ANALYZE sqlite_schema").With(), // this one does so now
	}
)

func (f *file) keepWithoutStatistics(ctx context.Context) {
	for more := true; more; more = kit.Sleep(ctx, statisticsEvery) {
		var found int64
		err := f.readers.read(ctx, hasTable.With("sqlite_stat1").Into(&found))
		if err == nil && found > 0 {
			err = f.readers.read(ctx, countStatistics.With().Into(&found))
		}
		if err == nil && found > 0 {
			// After an error, the next round tries again.
			_ = f.writer.transact(ctx, func(tx sqldb.Tx) error { return tx.Do(ctx, dropStatistics...) })
		}
	}
}
