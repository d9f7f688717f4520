// Package postgres is the backend that keeps messages in the tables of a PostgreSQL database.
package postgres
