package anymq_test

import (
	"context"
	"fmt"

	"github.com/anymq/anymq/api"
)

func ExampleClient_Stats() {
	ctx := context.Background()
	client := openOrders(ctx, "order 1", "order 2")
	defer client.Close(ctx)

	stats, err := client.Stats(ctx, "billing")
	check(err)
	waiting := stats.Figures.Waiting()
	if waiting.Accuracy == api.Exact && waiting.Value == 0 {
		fmt.Println("nothing waits")
	} else {
		fmt.Println("waiting:", waiting) // such as 2, or <=2 for an upper bound
	}
	// Output: waiting: 2
}

func ExampleClient_Plan() {
	ctx := context.Background()
	client := openOrders(ctx)
	defer client.Close(ctx)

	paidOnly := api.Group{Name: "billing", Subscriptions: []api.Subscription{{Topic: "orders", Tags: []string{"paid"}}}}
	plan, err := client.Plan(ctx, api.Topology{Groups: []api.Group{paidOnly}})
	check(err)
	for _, change := range plan.Changes {
		fmt.Println(change.Kind, "destructive:", change.Destructive) // narrow destructive: true
	}
	check(client.Apply(ctx, plan))
	// Output: narrow destructive: true
}
