package conformance_test

import (
	"testing"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/conformance"
	"github.com/anymq/anymq/internal/testenv/testbroker"
	_ "github.com/anymq/anymq/rocketmq"
)

func TestRocketMQ(t *testing.T) { conformance.Run(t, harness(t, testbroker.RocketMQ)) }

func TestRocketMQAttached(t *testing.T) {
	t.Parallel()
	url := testbroker.URL(t, testbroker.RocketMQ)
	attach := conformance.Attach{
		Create:  testbroker.FindRocketMQ(t, url).Create,
		Missing: []api.Feature{api.FeatureRedrive},
		Excused: map[string]string{
			"AKillerMessageDiesAlone":      "whose consumer crashed is not told from one that failed",
			"NoOutageLooksLikeAnIdleGroup": "are not listed as members",
		},
	}
	if testbroker.RocketMQBefore("5.5") {
		attach.CountsGiveBacks, attach.Missing = true, append(attach.Missing, api.FeaturePutOff)
		attach.Excused["OneMeansOnceWhateverTheResult"] = "a crash on the last attempt allows three more"
	}
	if testbroker.KVEngine() {
		for _, clause := range []string{"DelaysAndAgesAreCounted", "StatsCountAGroupsMessages"} {
			attach.Excused[clause] = "Backlog includes what was last received"
		}
	}
	runAttached(t, url, attach)
}
