package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/anymq/anymq/cmd/anymq/internal/render"
	"github.com/anymq/anymq/postgres"
	"github.com/anymq/anymq/sqlite"
)

var migrationsOf = map[string]func() []string{"postgres": postgres.Migrations, "postgresql": postgres.Migrations, "sqlite": sqlite.Migrations}

type migrationJSON struct {
	Version int    `json:"version"`
	SQL     string `json:"sql"`
}

func (a *app) schemaCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "schema BACKEND", Short: "Print the SQL that makes the tables of postgres or sqlite", Args: takes(1)}
	cmd.Long = cmd.Short + `.

It is for your own migration tool, and does not connect. A client makes the tables itself
if they are missing. Each version's statements follow those of the one before.`
	cmd.Example = `  anymq schema postgres > migrations/0042_anymq.sql`
	cmd.ValidArgs = []string{"postgres", "sqlite"}
	cmd.RunE = a.action(func(_ context.Context, args []string) error {
		migrations := migrationsOf[args[0]]
		if migrations == nil {
			return usage("BACKEND is postgres or sqlite; no other has tables")
		}
		for i, script := range migrations() {
			if err := a.printMigration(migrationJSON{i + 1, script}); err != nil {
				return err
			}
		}
		return nil
	})
	return cmd
}

func (a *app) printMigration(m migrationJSON) error {
	if a.json {
		return render.JSON(a.out, m)
	}
	_, err := fmt.Fprintf(a.out, "-- Version %d of anymq's tables.\n%s", m.Version, m.SQL)
	return err
}
