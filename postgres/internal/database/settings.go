package database

import (
	"fmt"
	"strings"
	"time"

	"github.com/anymq/anymq/internal/kit/sqlbroker/sqldb"
)

// The server ends a transaction at these limits, so that a client that is frozen or cut off while it
// holds a lock stalls the others for no longer.
const (
	lockLimit        = 5 * time.Second
	idleLimit        = 10 * time.Second
	transactionLimit = 30 * time.Second
)

// Settings are made in each transaction, and end with it. So they hold through a pooler, and leave the
// application's own connections as they were.
var (
	commonSettings = []string{
		// A queue's tables go from empty to huge faster than their statistics follow, and a plan that was
		// right for an empty table reads all of a full one. These leave the planner only the indexes.
		set("enable_seqscan", "off"), set("enable_bitmapscan", "off"), set("enable_sort", "off"),
		set("enable_hashjoin", "off"), set("enable_mergejoin", "off"), set("enable_material", "off"),
		set("plan_cache_mode", "force_generic_plan"),
		// A step that was ruled out but is needed makes a plan look costly enough for these.
		set("jit", "off"), set("max_parallel_workers_per_gather", "0"),

		set("lock_timeout", lockLimit.Milliseconds()), set("idle_in_transaction_session_timeout", idleLimit.Milliseconds()),
		// The other values all wait for the disk, and say how long to wait for replicas.
		"CASE current_setting('synchronous_commit') WHEN 'off' THEN " + set("synchronous_commit", "on") + " END",
		set("client_min_messages", "warning"), // only a warning says that a commit has not waited for them
		"CASE WHEN $1 <> '' THEN set_config('search_path', $1, true) END",
	}
	olderSettings = sqldb.NewQuery("SELECT " + strings.Join(commonSettings, ", "))
	// Only this limit also holds while the server waits for the rest of a request, or to send its answer.
	newerSettings = sqldb.NewQuery("SELECT " + strings.Join(commonSettings, ", ") + ", " + set("transaction_timeout", transactionLimit.Milliseconds()))
)

func set[V string | int64](name string, value V) string {
	return fmt.Sprintf("set_config('%s', '%v', true)", name, value)
}

func (s *session) settings(searchPath string) sqldb.Statement {
	if s.version < transactionTimeoutSince {
		return olderSettings.With(searchPath)
	}
	return newerSettings.With(searchPath)
}
