package examine

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/rabbit/internal/format"
	"github.com/anymq/anymq/rabbit/internal/management"
)

// reportPatience is how long a new queue's policies may take to show. By default RabbitMQ 3 gathers them every 5 s.
const reportPatience = 20 * time.Second

// judgePolicies looks at every queue of the namespace, since a policy may name a single group.
func (r *report) judgePolicies(ctx context.Context, manager *management.Client, names format.Names) {
	const check = "policies"
	if manager == nil {
		r.add(check, api.VerdictSkipped, "AMQP cannot read them, so they are only tried; add management=http://HOST:15672 to the URL to have them read")
		return
	}
	queues, err := manager.Queues(ctx, names.Of())
	for began := time.Now(); err == nil && slices.ContainsFunc(queues, unreported) && time.Since(began) < reportPatience && kit.Sleep(ctx, time.Second); {
		queues, err = manager.Queues(ctx, names.Of())
	}
	if err != nil {
		r.add(check, api.VerdictFailed, "%v", err)
		return
	}
	affected := map[string][]string{}
	for _, q := range queues {
		for _, harm := range harms(q, names) {
			affected[harm] = append(affected[harm], q.Name)
		}
	}
	for _, harm := range slices.Sorted(maps.Keys(affected)) {
		r.add(check, api.VerdictFailed, "%s; it covers %d of the queues, such as %s", harm, len(affected[harm]), slices.Min(affected[harm]))
	}
	if i := slices.IndexFunc(queues, unreported); i >= 0 {
		r.add(check, api.VerdictWarning, "the management API does not give the policies of %s; before RabbitMQ 4, it needs its metrics collector for that", queues[i].Name)
	} else if len(affected) == 0 {
		r.add(check, api.VerdictOK, "no policy removes messages from the %d queues %s*", len(queues), names.Of())
	}
}

func unreported(q management.Queue) bool { return q.Definition == nil && !q.Exclusive }

// harms says how the policies on a queue remove its messages.
func harms(q management.Queue, names format.Names) (found []string) {
	if q.Exclusive { // locks and the like keep no message
		return nil
	}
	note := func(key, effect string) {
		if value, set := q.Definition[key]; set {
			found = append(found, fmt.Sprintf("%s sets %s to %s, which %s", q.Policies(), key, value, effect))
		}
	}
	if q.Type == "stream" {
		note("max-age", "removes old records of logs, offsets and the catalog")
		note("max-length-bytes", "removes old records of logs, offsets and the catalog")
		return found
	}
	note("message-ttl", "removes the messages that have waited for so many milliseconds")
	note("expires", "deletes a queue that is unused for so many milliseconds")
	if overflow := string(q.Definition["overflow"]); overflow == "" || overflow == `"drop-head"` {
		note("max-length", "removes the oldest messages of a full queue")
		note("max-length-bytes", "removes the oldest messages of a full queue")
	}
	if strings.HasPrefix(q.Name, names.Of("delay", "")) {
		note("dead-letter-routing-key", "would lose delayed messages")
	}
	return found
}
