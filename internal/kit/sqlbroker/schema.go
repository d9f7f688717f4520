package sqlbroker

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/internal/kit/sqlbroker/sqldb"
)

// migrationWait bounds how long Open waits for a database that is too busy to make the tables.
const migrationWait = 30 * time.Second

const contentSchema = `
	message_id {blob} NOT NULL, topic {text} NOT NULL, tag {text} NOT NULL, message_key {blob} NOT NULL,
	sent_at BIGINT NOT NULL, deliver_at BIGINT NOT NULL, expires_at BIGINT NOT NULL,
	headers {blob} NOT NULL, properties {blob} NOT NULL, body {blob} NOT NULL`

// schema holds the statements of each version, from 1. It is a stored format, which
// docs/formats.md describes: a change is a new version.
var schema = [][]string{{
	`CREATE TABLE anymq_broker_schema (version BIGINT PRIMARY KEY, database_id {text} NOT NULL)`,
	`CREATE TABLE anymq_namespaces (name {text} PRIMARY KEY, version BIGINT NOT NULL)`,
	`CREATE TABLE anymq_topics (
	id BIGINT PRIMARY KEY, namespace {text} NOT NULL, name {text} NOT NULL, queues BIGINT NOT NULL,
	default_queues BIGINT NOT NULL, log BIGINT NOT NULL, max_age_ns BIGINT NOT NULL, max_bytes BIGINT NOT NULL)`,
	`CREATE INDEX anymq_topics_by_namespace ON anymq_topics (namespace)`,
	`CREATE TABLE anymq_groups (
	id BIGINT PRIMARY KEY, namespace {text} NOT NULL, name {text} NOT NULL, kind {text} NOT NULL,
	subscriptions {text} NOT NULL, started BIGINT NOT NULL DEFAULT 0)`,
	`CREATE INDEX anymq_groups_by_namespace ON anymq_groups (namespace)`,
	`CREATE TABLE anymq_removed (id BIGINT PRIMARY KEY)`,
	`CREATE TABLE anymq_members (
	id BIGINT PRIMARY KEY, group_id BIGINT NOT NULL, name {blob} NOT NULL, host {blob} NOT NULL, pid BIGINT NOT NULL,
	joined_at BIGINT NOT NULL, alive_until BIGINT NOT NULL)`,
	`CREATE INDEX anymq_members_by_group ON anymq_members (group_id)`,
	`CREATE TABLE anymq_queues (
	owner_id BIGINT NOT NULL, queue {text} NOT NULL, first_place BIGINT NOT NULL DEFAULT 0, next_place BIGINT NOT NULL,
	bytes BIGINT NOT NULL, PRIMARY KEY (owner_id, queue))`,
	`CREATE TABLE anymq_messages (
	id {serial}, group_id BIGINT NOT NULL, queue {text} NOT NULL DEFAULT '', place BIGINT NOT NULL DEFAULT 0,
	due_at BIGINT NOT NULL, ready_at BIGINT NOT NULL, attempt BIGINT NOT NULL, orphaned BIGINT NOT NULL DEFAULT 0,
	token BIGINT NOT NULL DEFAULT 0, holder BIGINT NOT NULL DEFAULT 0, cause {blob},` + contentSchema + `)`,
	`CREATE INDEX anymq_messages_by_time ON anymq_messages (group_id, due_at, id) WHERE queue = ''`,
	`CREATE INDEX anymq_messages_by_place ON anymq_messages (group_id, queue, place) WHERE queue <> ''`,
	`CREATE TABLE anymq_waiting (
	id {serial}, namespace {text} NOT NULL, due_at BIGINT NOT NULL,` + contentSchema + `)`,
	`CREATE INDEX anymq_waiting_by_time ON anymq_waiting (namespace, due_at, id)`,
	`CREATE TABLE anymq_records (
	topic_id BIGINT NOT NULL, queue {text} NOT NULL, place BIGINT NOT NULL, stored_at BIGINT NOT NULL,
	bytes_before BIGINT NOT NULL, bytes_after BIGINT NOT NULL, only_for BIGINT NOT NULL,` + contentSchema + `,
	PRIMARY KEY (topic_id, queue, place))`,
	`CREATE TABLE anymq_offsets (
	group_id BIGINT NOT NULL, topic_id BIGINT NOT NULL, queue {text} NOT NULL, next_offset BIGINT NOT NULL DEFAULT -1,
	owner BIGINT NOT NULL DEFAULT 0, PRIMARY KEY (group_id, topic_id, queue))`,
	`CREATE TABLE anymq_dead_letters (
	id {serial}, group_id BIGINT NOT NULL, attempts BIGINT NOT NULL, reason {text} NOT NULL, cause {blob} NOT NULL,
	dead_at BIGINT NOT NULL,` + contentSchema + `)`,
	`CREATE INDEX anymq_dead_letters_by_group ON anymq_dead_letters (group_id, id)`,
}}

var (
	hasTable            = sqldb.NewQuery(`{has table}`)
	selectSchemaVersion = sqldb.NewQuery(`SELECT COALESCE(MAX(version), 0) FROM anymq_broker_schema`)
)

// Migrations returns the SQL that takes the schema to each version from the one before,
// starting with version 1.
func Migrations(d *sqldb.Dialect) []string {
	scripts := make([]string, len(schema))
	for i := range schema {
		var script strings.Builder
		for _, s := range migration(d, i+1) {
			script.WriteString(s.Query.SQL(d) + ";\n")
		}
		scripts[i] = script.String()
	}
	return scripts
}

func migration(d *sqldb.Dialect, version int) (statements []sqldb.Statement) {
	add := func(texts ...string) {
		for _, text := range texts {
			statements = append(statements, sqldb.NewQuery(text).With())
		}
	}
	add(schema[version-1]...)
	if version <= len(d.Schema) {
		add(d.Schema[version-1]...)
	}
	// The random text of version 1 tells these tables from those of any other database.
	add(`INSERT INTO anymq_broker_schema VALUES (` + strconv.Itoa(version) + `, CAST(random() AS TEXT))`)
	return statements
}

// migrate only reads when the schema is current, so a client needs no right to change it.
func migrate(ctx context.Context, db sqldb.DB) error {
	version, err := schemaVersion(ctx, db.Read)
	if err != nil || version == len(schema) {
		return err
	}
	// Clients that start together wait for the first one's lock, perhaps more than once.
	for pauses, began := kit.NewBackoff(50*time.Millisecond, time.Second), time.Now(); ; {
		err := db.Transact(ctx, func(tx sqldb.Tx) error { return upgrade(ctx, tx, db.Dialect()) })
		if !errors.Is(err, kit.ErrBusy) || time.Since(began) > migrationWait || !pauses.Pause(ctx) {
			return err
		}
	}
}

func upgrade(ctx context.Context, tx sqldb.Tx, d *sqldb.Dialect) error {
	if err := tx.Do(ctx, lock(keyOf("schema", ""))); err != nil {
		return err
	}
	version, err := schemaVersion(ctx, tx.Do)
	if err != nil {
		return err
	}
	for version++; version <= len(schema); version++ {
		if err := tx.Do(ctx, migration(d, version)...); err != nil {
			return fmt.Errorf("making version %d of anymq's tables: %w", version, err)
		}
	}
	return nil
}

func schemaVersion(ctx context.Context, run runner) (int, error) {
	var version int64
	err := run(ctx, hasTable.With("anymq_broker_schema").Into(&version))
	if err == nil && version != 0 {
		err = run(ctx, selectSchemaVersion.With().Into(&version))
	}
	if err == nil && int(version) > len(schema) {
		err = fmt.Errorf("%w: the tables have version %d, and this release of anymq knows only up to %d; upgrade it", api.ErrInvalid, version, len(schema))
	}
	return int(version), err
}
