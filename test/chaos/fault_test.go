package chaos

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTheSeedFixesTheSchedule(t *testing.T) {
	first := schedule(nodeCycle, 7, 50)
	assert.Equal(t, first, schedule(nodeCycle, 7, 50))
	assert.NotEqual(t, schedule(nodeCycle, 7, 50), schedule(nodeCycle, 8, 50))
}

func TestFiveFaultsAreOneOfEachKind(t *testing.T) {
	for seed := range uint64(20) {
		var kinds []faultKind
		for _, f := range schedule(nodeCycle, seed, 5) {
			kinds = append(kinds, f.kind)
			assert.Less(t, f.after, flowTime, "a fault must strike while messages flow")
			if f.kind == killConsumer {
				assert.Greater(t, f.target, producer)
			}
		}
		assert.ElementsMatch(t, []faultKind{cut, stall, blackhole, killConsumer, killBroker}, kinds)
	}
}

func TestThreeFaultsOnAFileKillEachKindOfProcess(t *testing.T) {
	targets := map[faultKind]int{}
	for _, f := range schedule(fileCycle, 1, 3) {
		targets[f.kind] = f.target
	}
	assert.Len(t, targets, 3)
	assert.Equal(t, producer, targets[killProducer])
	assert.Greater(t, targets[killConsumer], producer)
}

func TestAClustersFirstFaultsHaveEachKindOfPartition(t *testing.T) {
	var kinds []faultKind
	for _, f := range schedule(clusterCycle, 1, 3) {
		kinds = append(kinds, f.kind)
		assert.Contains(t, []int{0, 1, 2}, f.target)
	}
	assert.ElementsMatch(t, []faultKind{isolate, isolateLong, separate}, kinds)
}
