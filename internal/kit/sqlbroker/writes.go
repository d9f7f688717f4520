package sqlbroker

import (
	"cmp"
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/internal/kit/sqlbroker/sqldb"
)

const (
	// readyAt is never ahead of the database's clock, whatever the sender's says.
	readyAt = `CASE WHEN r.ready_at BETWEEN 1 AND {now} THEN r.ready_at ELSE {now} END`
	// ofQueue ends a query of the counters of the row's queue.
	ofQueue = ` FROM anymq_queues q WHERE q.owner_id = r.owner_id AND q.queue = r.queue)`
)

var (
	queueColumn = sqldb.Column{Name: "queue", Type: sqldb.Text}

	// A queue's row stays locked until the commit, so places rise in the order of the commits.
	// With a sequence, a reader could pass a place that is committed later.
	takePlaces = sqldb.NewQuery(`INSERT INTO anymq_queues (owner_id, queue, next_place, bytes)
		SELECT owner_id, queue, places, bytes FROM {rows} WHERE `+isCurrent+`
		ON CONFLICT (owner_id, queue) DO UPDATE SET next_place = anymq_queues.next_place + excluded.next_place, bytes = anymq_queues.bytes + excluded.bytes`,
		sqldb.Column{Name: "owner_id"}, queueColumn, sqldb.Column{Name: "places"}, sqldb.Column{Name: "bytes"})
	insertPlain = sqldb.NewQuery(`INSERT INTO anymq_messages (`+content+`, group_id, attempt, due_at, ready_at)
		SELECT `+content+`, group_id, attempt, {now} + wait, CASE WHEN wait > 0 THEN {now} + wait ELSE `+readyAt+` END FROM {rows} WHERE `+isCurrent,
		withContent(sqldb.Column{Name: "group_id"}, sqldb.Column{Name: "attempt"}, sqldb.Column{Name: "wait"}, sqldb.Column{Name: "ready_at"})...)
	insertOrdered = sqldb.NewQuery(`INSERT INTO anymq_messages (`+content+`, group_id, queue, place, attempt, due_at, ready_at)
		SELECT `+content+`, owner_id, queue, (SELECT q.next_place`+ofQueue+` - from_end, attempt, {now}, `+readyAt+` FROM {rows} WHERE `+isCurrent,
		withContent(sqldb.Column{Name: "owner_id"}, queueColumn, sqldb.Column{Name: "from_end"}, sqldb.Column{Name: "attempt"}, sqldb.Column{Name: "ready_at"})...)
	insertRecords = sqldb.NewQuery(`INSERT INTO anymq_records (`+content+`, topic_id, queue, place, stored_at, bytes_before, bytes_after, only_for)
		SELECT `+content+`, owner_id, queue, (SELECT q.next_place`+ofQueue+` - from_end, {now},
			(SELECT q.bytes`+ofQueue+` - bytes_from_end, (SELECT q.bytes`+ofQueue+` - bytes_from_end + size, only_for FROM {rows} WHERE `+isCurrent,
		withContent(sqldb.Column{Name: "owner_id"}, queueColumn, sqldb.Column{Name: "from_end"}, sqldb.Column{Name: "bytes_from_end"},
			sqldb.Column{Name: "size"}, sqldb.Column{Name: "only_for"})...)
	insertDelayed = sqldb.NewQuery(`INSERT INTO anymq_waiting (`+content+`, namespace, due_at)
		SELECT `+content+`, $1, deliver_at FROM {rows} WHERE `+isCurrent, contentColumns...)
	insertDead = sqldb.NewQuery(`INSERT INTO anymq_dead_letters (`+content+`, group_id, attempts, dead_at, reason, cause)
		SELECT `+content+`, group_id, attempts, dead_at, reason, cause FROM {rows} WHERE `+isCurrent,
		withContent(sqldb.Column{Name: "group_id"}, sqldb.Column{Name: "attempts"}, sqldb.Column{Name: "dead_at"},
			sqldb.Column{Name: "reason", Type: sqldb.Text}, sqldb.Column{Name: "cause", Type: sqldb.Blob})...)
)

// writes gathers the rows that one transaction adds for messages, by one topology.
type writes struct {
	broker   *broker
	topology *topology
	inserts  []*insert
	// placed holds the rows that take a place in a queue, until the queues' totals are known.
	placed  []placed
	taken   map[queueKey]*taken
	signals map[sqldb.Signal]struct{}
}

type insert struct {
	query *sqldb.Query
	rows
	bytes int
}

// queueKey names a queue of a topic's log, or of an ordered group.
type queueKey struct {
	owner int64
	label string
}

// taken is how much of a queue a transaction takes.
type taken struct{ places, bytes int64 }

type placed struct {
	*encoded
	queue  queueKey
	before taken
	// attempt is 0 for a record of a log.
	attempt, onlyFor int64
}

func (b *broker) newWrites(t *topology) *writes {
	return &writes{broker: b, topology: t, signals: map[sqldb.Signal]struct{}{}}
}

// signal wakes the readers of one queue of a log.
func (k queueKey) signal() sqldb.Signal {
	return sqldb.Signal(keyOf(strconv.FormatInt(k.owner, 10), k.label))
}

// refuse says why a message cannot be sent, or returns nil.
func (t *topology) refuse(m *api.Message) error {
	to, err := t.topic(m.Topic)
	if err != nil || !m.Mandatory || to.Log {
		return err
	}
	if slices.ContainsFunc(t.subscribers[m.Topic], func(g *group) bool { return driver.Matches(g.Subscriptions, m.Topic, m.Tag) }) {
		return nil
	}
	return kit.Unroutable(m)
}

// send adds a message that an application sends, or says why it cannot be.
func (w *writes) send(m *driver.Outgoing) error {
	if err := w.topology.refuse(&m.Message); err != nil {
		return err
	}
	if e := encode(m); !m.DeliverAt.IsZero() && m.DeliverAt.After(time.Now()) {
		w.row(insertDelayed, e)
		w.signals[sqldb.Signal(w.broker.waitingKey)] = struct{}{}
	} else {
		w.route(e)
	}
	return nil
}

// route gives a message to its topic's log, and to each group that wants it.
func (w *writes) route(e *encoded) {
	if t := w.topology.topics[e.Topic]; t != nil && t.Log {
		w.toLog(t, e, 0)
	}
	for _, g := range w.topology.subscribers[e.Topic] {
		if driver.Matches(g.Subscriptions, e.Topic, e.Tag) {
			w.toGroup(g, e, 1, 0)
		}
	}
}

// toLog adds a record, which only the group onlyFor reads unless that is 0.
func (w *writes) toLog(t *topic, e *encoded, onlyFor int64) {
	w.signals[w.place(t.id, placed{encoded: e, onlyFor: onlyFor}).signal()] = struct{}{}
}

// toGroup adds a message to a plain or ordered group. Only a plain one waits.
func (w *writes) toGroup(g *group, e *encoded, attempt int64, wait time.Duration) {
	w.signals[sqldb.Signal(g.id)] = struct{}{}
	if g.Ordered {
		w.place(g.id, placed{encoded: e, attempt: attempt})
		return
	}
	w.row(insertPlain, e).ints(g.id, attempt, millis(wait), unixMilli(driver.DueAt(&e.Message, e.SentAt)))
}

func (w *writes) toDeadLetters(g *group, m *driver.Moved) {
	r := w.row(insertDead, encode(&m.Outgoing))
	r.ints(g.id, int64(m.Attempt), unixMilli(m.DeadAt))
	r.texts(string(m.Reason))
	r.blobs([]byte(m.Cause))
}

func (w *writes) place(owner int64, p placed) queueKey {
	if p.encoded.queue == "" {
		p.encoded.queue = w.queueOf(&p.Message).String()
	}
	p.queue = queueKey{owner, p.encoded.queue}
	if w.taken == nil {
		w.taken = map[queueKey]*taken{}
	}
	total := w.taken[p.queue]
	if total == nil {
		total = new(taken)
		w.taken[p.queue] = total
	}
	p.before = *total
	total.places, total.bytes = total.places+1, total.bytes+int64(p.size())
	w.placed = append(w.placed, p)
	return p.queue
}

// queueOf also serves a message that is stored again, and has outlived its topic.
func (w *writes) queueOf(m *api.Message) api.Queue {
	switch t := w.topology.topics[m.Topic]; {
	case t == nil:
		return api.Queue{Topic: m.Topic, ID: "0"}
	case m.Key == "":
		return t.queue(w.broker.keyless.next(t))
	default:
		return t.queue(kit.QueueOfKey(m.Key, t.Queues))
	}
}

// turns gives the messages with no key to each topic's queues in turn.
type turns struct {
	mu   sync.Mutex
	last map[string]int
}

func (ts *turns) next(t *topic) int {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if ts.last == nil {
		ts.last = map[string]int{}
	}
	last, started := ts.last[t.Name]
	if !started {
		last = rand.N(t.Queues) // or else short-lived senders would all use the first
	}
	ts.last[t.Name] = (last + 1) % t.Queues
	return ts.last[t.Name]
}

// row starts a row of a query with a message, and returns it for the other columns.
func (w *writes) row(q *sqldb.Query, e *encoded) *rows {
	i := slices.IndexFunc(w.inserts, func(in *insert) bool { return in.query == q && in.bytes < pageBytes })
	if i < 0 {
		i = len(w.inserts)
		w.inserts = append(w.inserts, &insert{query: q, rows: rows{columns: make([]sqldb.Values, len(q.Columns))}})
	}
	in := w.inserts[i]
	in.bytes += e.size()
	in.content(e)
	return &in.rows
}

// keepsOrder reports whether a message's place among those of its key matters.
func (w *writes) keepsOrder() bool { return len(w.placed) > 0 }

// statements is called once, when all the messages have been added.
func (w *writes) statements() (statements []sqldb.Statement) {
	add := func(q *sqldb.Query, r rows) {
		statements = append(statements, sqldb.Statement{Query: q, Args: []any{w.broker.namespace, w.topology.version}, Rows: r.columns})
	}
	for _, in := range w.inserts {
		add(in.query, in.rows)
	}
	if len(w.placed) > 0 {
		w.inserts = nil
		add(takePlaces, w.totals())
		w.addPlaced()
		for _, in := range w.inserts {
			add(in.query, in.rows)
		}
	}
	if len(w.signals) > 0 {
		statements = append(statements, sqldb.Statement{Signals: slices.Collect(maps.Keys(w.signals))})
	}
	return statements
}

// run adds the rows in a transaction that keeps the topology.
func (w *writes) run(ctx context.Context, tx sqldb.Tx) error {
	if statements := w.statements(); len(statements) > 0 {
		return tx.Do(ctx, statements...)
	}
	return nil
}

// totals lists the queues in one order for every client, so that two never wait for each other.
func (w *writes) totals() rows {
	r := rows{columns: make([]sqldb.Values, len(takePlaces.Columns))}
	for _, k := range slices.SortedFunc(maps.Keys(w.taken), func(a, b queueKey) int {
		return cmp.Or(cmp.Compare(a.owner, b.owner), cmp.Compare(a.label, b.label))
	}) {
		r.ints(k.owner)
		r.texts(k.label)
		r.ints(w.taken[k].places, w.taken[k].bytes)
	}
	return r
}

// addPlaced counts each place back from its queue's end, which only the database knows.
func (w *writes) addPlaced() {
	for _, p := range w.placed {
		query, total := insertOrdered, w.taken[p.queue]
		if p.attempt == 0 {
			query = insertRecords
		}
		r := w.row(query, p.encoded)
		r.ints(p.queue.owner)
		r.texts(p.queue.label)
		r.ints(total.places - p.before.places)
		if p.attempt == 0 {
			r.ints(total.bytes-p.before.bytes, int64(p.size()), p.onlyFor)
		} else {
			r.ints(p.attempt, unixMilli(driver.DueAt(&p.Message, p.SentAt)))
		}
	}
}
