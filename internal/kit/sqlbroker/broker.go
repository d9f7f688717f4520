// Package sqlbroker is a broker in the tables of a SQL database. The backends postgres
// and sqlite each give it a [sqldb.DB].
package sqlbroker
