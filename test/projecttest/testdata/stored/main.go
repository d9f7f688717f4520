// Command stored is a user's program, built outside the project: it keeps its queue in a database.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/anymq/anymq"
	_ "github.com/anymq/anymq/postgres"
	_ "github.com/anymq/anymq/sqlite"
)

func main() {
	ctx := context.Background()
	client, err := anymq.Open(ctx, os.Getenv("BROKER"), nil)
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close(ctx)
	fmt.Println("durable:", client.Capabilities().Durable)
}
