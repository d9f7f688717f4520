package proxytest

import (
	"context"
	"errors"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/conformance"
	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/internal/testenv/testbroker"
	"github.com/anymq/anymq/internal/testenv/testserver"
)

// usualClauses take each of the backend's paths at least once. The whole suite costs the proxy minutes of processor time.
var usualClauses = []string{
	"AnInterruptedSendSaysWhatItDid", "OneBadMessageFailsAlone", "DoneRunsExactlyOnce", "AnyHeaderComesBackExactly",
	"NoHeaderNameIsReserved", "DelayedMessagesComeWhenDue", "ADelayedMessageReachesEveryKindOfGroup", "EveryGroupGetsWhatMatches",
	"AckedMessagesNeverReturn", "ACrashedHoldersMessagesComeAgain", "ACleanStopSpendsNoAttempt", "AFailingMessageIsSeenMaxDeliveriesTimes",
	"BackoffFollowsThePolicy", "AsyncSendsKeepTheirOrder", "AFailureRetriesInPlace", "QueuesAreHandledInParallel",
	"ReceiveReturnsWithTheFirstMessage", "AnAckHoldsAfterAChange", "SettlingTwiceDisturbsNothing", "NothingIsKeptAfterAnEmptyOrCancelledWait",
	"LeasesRenewWhileAHandlerRuns", "NothingWaitsBehindABusyMember", "EachMessageOfABatchHasItsOutcome", "ACommitIsStoredInTheBroker",
	"MembersShareTheQueues", "AVoidReceiptSettlesNothing", "TheSameObjectsWorkAfterSilence", "ASendWaitsThroughAReconnect",
	"AnUnknownGroupIsOneClearError", "AFeatureIsRefusedOnlyIfMissing", "AnAttachedClientCreatesNothing", "CloseLeavesNoSocket",
	"StatsCountAGroupsMessages", "EveryListenerGetsEveryMessage", "TheLargestMessageFits", "TheLongestDelayIsKept",
	"AHalfMessageIsDeliveredOnceAndOnlyIfCommitted", "AnyPropertyComesBackExactly", "AFailedListenerHandsOutNoRecord",
}

func TestSuiteInPart(t *testing.T) {
	t.Parallel()
	h := harness(t, sharedProxy(t), testbroker.URL(t, testbroker.RocketMQ))
	conformance.RunOnly(t, h, "/("+strings.Join(usualClauses, "|")+")$")
}

// This run also kills the proxy together with its broker, and is refused a password.
func TestWholeSuite(t *testing.T) {
	testserver.RequireSlow(t)
	t.Parallel()
	private := testbroker.Start(t, testbroker.RocketMQProxy, &testbroker.Options{ACL: true})
	h := harness(t, private.URL(), private.DirectURL())
	h.Restart, h.Kill = private.Restart, func() error {
		private.Kill()
		return nil
	}
	denied, err := url.Parse(private.URL())
	require.NoError(t, err)
	denied.User = url.UserPassword(denied.User.Username(), "not-the-password")
	h.DeniedURL = denied.String()
	conformance.Run(t, h)
}

func TestWholeSuiteOnThePortForGRPCAlone(t *testing.T) {
	testserver.RequireSlow(t)
	t.Parallel()
	h := harness(t, testbroker.GRPCOnly(t, sharedProxy(t)), testbroker.URL(t, testbroker.RocketMQ))
	h.Attach.Excused["AnAttachedClientCreatesNothing"] = "cannot tell a missing group from one that the broker creates"
	h.Attach.Excused["StatsCountAGroupsMessages"] = "Stats has no figures"
	conformance.Run(t, h)
}

// harness makes topics of type DELAY: of those that a stock broker creates, only they take plain, keyed and delayed
// messages alike. Its groups allow any number of attempts, since some clauses never give up.
func harness(t *testing.T, proxyURL, directURL string) conformance.Harness {
	admin := testbroker.FindRocketMQ(t, directURL)
	admin.TopicType, admin.Retries, admin.SetsOffsets = "DELAY", 1<<30, true
	watcher := open(t, proxyURL, nil)
	excused := map[string]string{
		"AKillerMessageDiesAlone":         "whose consumer crashed is not told from one that failed",
		"APutOffHoldsBackItsOrderedQueue": "spends an attempt in an ordered group",
	}
	if testbroker.KVEngine() {
		for _, clause := range []string{"DelaysAndAgesAreCounted", "NoOutageLooksLikeAnIdleGroup", "StatsCountAGroupsMessages"} {
			excused[clause] = "Backlog includes what was last received"
		}
	}
	return conformance.Harness{
		URL: proxyURL, NewLink: conformance.FaultLinks(proxyURL),
		// The clauses mostly wait: a retry comes 2 to 4 s late, and one clause waits for 24 in a row.
		Parallel: 40, Timeout: 3 * time.Minute,
		Attach: &conformance.Attach{
			Create: func(t *testing.T, topology api.Topology) error {
				if err := admin.Create(t, topology); err != nil {
					return err
				}
				return awaitRoutes(t.Context(), watcher, topology.Topics)
			},
			Redeclare: true,
			Excused:   excused,
		},
	}
}

// awaitRoutes waits for the proxy, which remembers for 20 s that it did not find a topic.
func awaitRoutes(ctx context.Context, client *anymq.Client, topics []api.Topic) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		if err := client.Declare(ctx, api.Topology{Topics: topics}); !errors.Is(err, api.ErrUnknownTopic) || !kit.Sleep(ctx, time.Second) {
			return err
		}
	}
}
