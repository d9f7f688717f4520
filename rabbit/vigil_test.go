package rabbit

import (
	"context"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
)

func TestAnEndedContextGivesUpJustItsUnfinishedShipments(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		random := rand.New(rand.NewPCG(1, 2))
		var givenUp []*shipment
		v := vigil{watches: map[<-chan struct{}]*watch{}, giveUp: func(_ context.Context, s *shipment) { givenUp = append(givenUp, s) }}
		bystander := &shipment{}
		v.add(t.Context(), bystander)
		for range 200 {
			ctx, cancel := context.WithCancel(t.Context())
			var open []*shipment
			for range random.IntN(20) {
				if i := random.IntN(2*len(open) + 1); i < len(open) {
					open[i].watch.remove(open[i])
					open = slices.Delete(open, i, i+1)
				} else {
					open = append(open, &shipment{})
					v.add(ctx, open[len(open)-1])
				}
			}
			givenUp = nil
			cancel()
			synctest.Wait()
			assert.Len(t, givenUp, len(open))
			for _, s := range open {
				assert.True(t, slices.Contains(givenUp, s))
				s.watch.remove(s)
			}
		}
		bystander.watch.remove(bystander)
		assert.Empty(t, v.watches)
	})
}
