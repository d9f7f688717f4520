// Package sqlite keeps a durable queue in a SQLite file, which several processes on one
// machine may share. It needs no server and no cgo. Importing it registers the scheme sqlite:
//
//	sqlite:queue.db                  a path from the working directory
//	sqlite:///var/lib/app/queue.db   an absolute path
//
// The file and its tables are made on first use. See docs/sqlite.md.
package sqlite
