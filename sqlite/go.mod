module github.com/anymq/anymq/sqlite

go 1.26.0

require (
	github.com/anymq/anymq v0.0.0-20261229164855-d33a7fbe1705
	golang.org/x/sync v0.25.0
	modernc.org/sqlite v1.63.0
)
