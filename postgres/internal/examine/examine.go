// Package examine judges the server's version and settings, and reads its clock.
package examine

import (
	"context"
	"fmt"
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/kit/sqlbroker/sqldb"
	"github.com/anymq/anymq/postgres/internal/database"
)

// oldTransaction is the age from which a transaction is reported for the dead rows that it keeps.
const oldTransaction = 5 * time.Minute

var (
	selectClock    = sqldb.NewQuery("SELECT {now}")
	selectSettings = sqldb.NewQuery(`SELECT current_setting('server_version'), current_setting('server_version_num')::bigint / 10000,
		current_setting('fsync'), current_setting('autovacuum'), current_setting('synchronous_commit'),
		current_setting('synchronous_standby_names'), (SELECT count(*) FROM pg_stat_replication)`)
	selectOldest = sqldb.NewQuery(`SELECT pid::bigint, date_part('epoch', clock_timestamp() - xact_start)::bigint FROM pg_stat_activity
		WHERE datname = current_database() AND backend_type = 'client backend' AND xact_start IS NOT NULL
		AND (backend_xmin IS NOT NULL OR backend_xid IS NOT NULL) ORDER BY xact_start LIMIT 1`)
)

type server struct {
	version, fsync, autovacuum, synchronousCommit, standbyNames string
	major, replicas, oldestPID, oldestSeconds                   int64
	pooled                                                      bool
}

type report struct{ driver.Examination }

func (r *report) add(check string, verdict api.Verdict, format string, args ...any) {
	r.Findings = append(r.Findings, api.Finding{Check: check, Verdict: verdict, Detail: fmt.Sprintf(format, args...)})
}

// Server is [driver.Examiner.Examine].
func Server(ctx context.Context, db *database.DB) driver.Examination {
	var r report
	s := server{pooled: db.Pooled()}
	err := db.Read(ctx,
		selectSettings.With().Into(&s.version, &s.major, &s.fsync, &s.autovacuum, &s.synchronousCommit, &s.standbyNames, &s.replicas),
		selectOldest.With().Into(&s.oldestPID, &s.oldestSeconds))
	if err != nil {
		r.add("settings", api.VerdictSkipped, "%v", err)
	} else {
		r.judge(s)
	}

	var now int64
	asked := time.Now()
	if err := db.Read(ctx, selectClock.With().Into(&now)); err != nil {
		r.add("clock", api.VerdictSkipped, "%v", err)
	} else {
		r.Clocks = []driver.Clock{{Server: "PostgreSQL", Time: time.UnixMilli(now), Asked: asked, Answered: time.Now(), Precision: time.Millisecond}}
	}
	return r.Examination
}

func (r *report) judge(s server) {
	if s.major < 17 {
		r.add("version", api.VerdictWarning, "PostgreSQL %s has no transaction_timeout, so a client that is cut off in the middle "+
			"of a request keeps its locks until the server notices the dead socket", s.version)
	} else {
		r.add("version", api.VerdictOK, "PostgreSQL %s", s.version)
	}

	if s.fsync == "on" {
		r.add("fsync", api.VerdictOK, "on")
	} else {
		r.add("fsync", api.VerdictFailed, "it is off, so a power loss can lose confirmed messages")
	}

	if s.replicas > 0 && (s.standbyNames == "" || s.synchronousCommit == "local") {
		r.add("synchronous_commit", api.VerdictWarning, "a commit waits for none of the %d replicas, so a failover can lose confirmed messages", s.replicas)
	} else {
		r.add("synchronous_commit", api.VerdictOK, "%s in anymq's transactions", s.synchronousCommit)
	}

	if s.autovacuum == "on" {
		r.add("autovacuum", api.VerdictOK, "on")
	} else {
		r.add("autovacuum", api.VerdictWarning, "it is off, so settled messages keep their space until someone runs VACUUM")
	}

	if age := time.Duration(s.oldestSeconds) * time.Second; age >= oldTransaction {
		r.add("old snapshots", api.VerdictWarning, "process %d has had a transaction open for %v, and the tables grow until it ends", s.oldestPID, age)
	} else {
		r.add("old snapshots", api.VerdictOK, "none that this role can see is older than %v", oldTransaction)
	}

	if s.pooled {
		r.add("pooler", api.VerdictOK, "a pooler stands before the server, so readers poll for other clients' messages")
	}
}
