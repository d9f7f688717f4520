package postgres_test

import (
	"context"
	"log"
	"os"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/postgres"
)

func ExampleFromPool() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	client, err := anymq.Connect(ctx, postgres.FromPool(pool), &anymq.Options{Namespace: "shop"})
	if err != nil {
		log.Print(err)
		return
	}
	defer client.Close(ctx)
}
