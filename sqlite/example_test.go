package sqlite_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/sqlite"
)

func ExampleFromDB() {
	ctx := context.Background()
	folder, err := os.MkdirTemp("", "shop")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(folder)
	db, err := sql.Open("sqlite", filepath.Join(folder, "shop.db")+"?_txlock=immediate&_pragma=busy_timeout(30000)")
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()

	client, err := anymq.Connect(ctx, sqlite.FromDB(db), nil)
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close(ctx)
	fmt.Println("durable:", client.Capabilities().Durable)
	// Output: durable: true
}
