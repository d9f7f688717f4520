module github.com/anymq/anymq/postgres

go 1.26.0

require (
	github.com/jackc/pgx/v5 v5.13.0
	github.com/anymq/anymq v0.0.0-20261229164855-d33a7fbe1705
)
