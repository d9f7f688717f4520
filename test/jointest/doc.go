// Package jointest tests sends and acks in an application's own transaction, on real PostgreSQL and SQLite.
package jointest
