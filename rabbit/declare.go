package rabbit

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
)

// editor changes a namespace's topology, under its lock. It records an intent in
// the catalog before it touches an object, so that a crash leaves nothing behind
// that the next editor does not know of.
type editor struct {
	*broker
	session *session
	// now is the catalog as last read or written.
	now *catalog
}

// Declare implements [driver.Broker].
func (b *broker) Declare(ctx context.Context, want api.Topology) error {
	if b.names.attached() {
		return b.findAttached(ctx, want)
	}
	return b.exclusively(ctx, b.names.lock("catalog"), func(ctx context.Context, s *session) error {
		e := &editor{broker: b, session: s}
		return e.declare(ctx, want)
	})
}

func (e *editor) declare(ctx context.Context, want api.Topology) error {
	found, err := e.open(ctx)
	if err != nil {
		return err
	}
	if !found {
		if err := e.session.create(e.names.foundation().all()...); err != nil {
			return err
		}
	}
	next, err := e.now.with(want)
	if err == nil && next.equal(e.now.topology) && e.now.checkWritable() != nil {
		return nil // repairs are left to those who know the whole layout
	}
	// Declaring what exists publishes nothing, so it works during an alarm.
	if err != nil || !next.equal(e.now.topology) || e.unfinished() {
		if err := e.catchUp(ctx); err != nil {
			return err
		}
		if next, err = e.now.with(want); err != nil {
			return err
		}
	}
	named, err := e.toRepair(want)
	if err != nil {
		return err
	}
	if next.equal(e.now.topology) {
		return e.session.create(e.names.layoutOf(next).pick(named)...)
	}
	if err := e.store(catalog{topology: e.now.topology, Creating: &next}); err != nil {
		return err
	}
	undo, err := e.finishCreating(named)
	if undo != nil && (lasting(err) != nil || missing(err)) {
		return cmp.Or(undo(), err)
	}
	return err
}

// open reads the catalog without writing, and reports whether its stream exists.
func (e *editor) open(ctx context.Context) (found bool, err error) {
	e.now = &catalog{}
	if _, err := e.session.inspect(e.names.catalog()); err != nil {
		if missing(err) {
			return false, nil
		}
		return false, err
	}
	if err := e.session.create(e.names.foundation().all()...); err != nil {
		return true, err
	}
	return true, e.read(ctx)
}

func (e *editor) read(ctx context.Context) error {
	d, err := e.session.readRegister(ctx, e.names.catalog(), false, e.append)
	if err != nil || d == nil {
		return err
	}
	if err := e.load(d); err != nil {
		return err
	}
	e.now = e.catalogs.offer(e.now)
	return nil
}

// readToChange reads the catalog exactly. That takes a marker, which retention
// counts, so it writes the catalog again once many follow it.
func (e *editor) readToChange(ctx context.Context) error {
	if err := e.now.checkWritable(); err != nil {
		return err
	}
	t, err := e.session.fenceTail(ctx, e.names.catalog(), e.append)
	if err != nil {
		return err
	}
	d, err := e.session.value(ctx, e.names.catalog(), t)
	if err != nil || d == nil {
		return err
	}
	if err := e.load(d); err != nil {
		return err
	}
	if err := e.now.checkWritable(); err != nil || t.end-offsetOf(d) <= maxFences {
		return err
	}
	return e.store(*e.now)
}

func (e *editor) load(d *amqp.Delivery) (err error) {
	if e.now, _ = e.catalogs.current(); d.Headers[headerRevision] != any(e.now.Revision) {
		e.now, err = decodeCatalog(e.names.catalog(), d.Body)
	}
	return err
}

func (e *editor) append(_ context.Context, record entry) error {
	return e.session.write(e.names.router(), record)
}

func (e *editor) unfinished() bool { return e.now.Creating != nil || e.now.Removing != nil }

// catchUp reads the catalog exactly, and finishes what a dead client began.
func (e *editor) catchUp(ctx context.Context) error {
	if err := e.readToChange(ctx); err != nil {
		return err
	}
	switch {
	case e.now.Removing != nil:
		return e.finishRemoving()
	case e.now.Creating != nil:
		// It is never undone, since messages may have taken its routes.
		if _, err := e.finishCreating(func(object) bool { return false }); err != nil {
			return fmt.Errorf("finishing an earlier declaration: %w", err)
		}
	}
	return nil
}

// toRepair selects the objects that a declaration makes again, in case someone
// has deleted them: those of what it names, and the bindings that went with them.
func (e *editor) toRepair(want api.Topology) (func(object) bool, error) {
	topics, groups := map[string]bool{}, map[string]bool{}
	for _, g := range want.Groups {
		groups[g.Name] = true
		for topic := range e.now.Groups[g.Name].Tags {
			topics[topic] = true
		}
	}
	for _, t := range want.Topics {
		topics[t.Name] = true
	}
	for topic := range topics {
		if _, known := e.now.Topics[topic]; !known {
			continue
		}
		if err := e.session.findExchange(e.names.topic(topic)); missing(err) {
			return func(object) bool { return true }, nil
		} else if err != nil {
			return nil, err
		}
	}
	return func(o object) bool { return topics[o.topic] || groups[o.group] }, nil
}

func (e *editor) store(c catalog) error {
	known, _ := e.catalogs.current()
	c.Version, c.Revision = formatVersion, max(e.now.Revision+1, known.Revision+1, time.Now().UnixMicro())
	record, err := c.entry(e.names.catalog())
	if err == nil {
		err = e.session.write(e.names.router(), record)
	}
	if err == nil {
		e.now = e.catalogs.offer(&c)
	}
	return err
}

// finishCreating makes the objects of the catalog's intent, and any that also
// selects. If it fails before it has moved a route, it returns a way back.
func (e *editor) finishCreating(also func(object) bool) (undo func() error, err error) {
	before, after := e.names.layoutOf(e.now.topology), e.names.layoutOf(*e.now.Creating)
	objects := after.pick(func(o object) bool { return !before.has(o) || also(o) })
	slots, _ := slices.BinarySearchFunc(objects, slotBinding, func(o object, k objectKind) int { return int(o.kind - k) })
	if made, err := e.build(objects[:slots], before); err != nil {
		return func() error { return e.abandon(made) }, err
	}
	outdated := before.pick(func(o object) bool { return !after.has(o) && o.kind != queueObject && o.kind != streamObject })
	if err := e.session.destroy(outdated...); err != nil {
		return nil, err
	}
	if err := e.session.create(objects[slots:]...); err != nil {
		return nil, err
	}
	return nil, e.store(catalog{topology: *e.now.Creating})
}

// build creates objects, and returns those that before lacks.
func (e *editor) build(objects []object, before *layout) (made []object, err error) {
	var markers []entry
	for _, o := range objects {
		if err := e.session.create(o); err != nil {
			return made, err
		}
		if before.has(o) {
			continue
		}
		made = append(made, o)
		if o.kind == streamObject {
			markers = append(markers, newMarker(o.name))
		}
	}
	return made, e.session.write(e.names.router(), markers...)
}

// abandon drops the intent, and removes what was made for it unless that may hold
// messages. What stays, for that or for want of a permission, does no harm.
func (e *editor) abandon(made []object) error {
	for _, o := range slices.Backward(made) {
		if o.kind == streamObject {
			continue // its count lags
		}
		if o.kind == queueObject {
			if q, err := e.session.inspect(o.name); err != nil || q.Messages+q.Consumers > 0 {
				continue
			}
		}
		_ = e.session.destroy(o)
	}
	return e.store(catalog{topology: e.now.topology})
}

// Remove implements [driver.Broker].
func (b *broker) Remove(ctx context.Context, r driver.Removal) error {
	if r.Namespace && b.namespace == "" {
		return fmt.Errorf("%w: the client has no namespace to remove", api.ErrInvalid)
	}
	edits := r.Namespace || len(r.Topics)+len(r.Groups)+len(r.Subscriptions) > 0
	if edits && b.names.attached() {
		return errAttached("delete or unsubscribe")
	}
	for _, group := range r.Backlogs {
		if err := b.purge(ctx, group); err != nil {
			return err
		}
	}
	if !edits {
		return nil
	}
	return b.exclusively(ctx, b.names.lock("catalog"), func(ctx context.Context, s *session) error {
		e := &editor{broker: b, session: s}
		if err := e.remove(ctx, r); err != nil || !r.Namespace {
			return err
		}
		b.cascade.forget()
		return e.removeFoundation()
	})
}

// removeFoundation removes the cascade, and what a namespace has before its first
// topic.
func (e *editor) removeFoundation() error {
	for _, o := range slices.Concat(e.names.cascade(allLevels).all(), e.names.foundation().all()) {
		// Deleting an exchange is a slow transaction, even if it is not there.
		if o.kind >= queueBinding || o.kind == exchangeObject && missing(e.session.findExchange(o.name)) {
			continue
		}
		if err := e.session.destroy(o); err != nil {
			return err
		}
	}
	return nil
}

func (e *editor) remove(ctx context.Context, r driver.Removal) error {
	found, err := e.open(ctx)
	if err == nil && found {
		err = e.catchUp(ctx)
	}
	if err != nil {
		return err
	}
	before := e.now.topology
	next, err := before.without(r)
	if err != nil || next.equal(before) {
		return err
	}
	if err := e.store(catalog{topology: next, Removing: &before}); err != nil {
		return err
	}
	return e.finishRemoving()
}

func (e *editor) finishRemoving() error {
	before, after := e.names.layoutOf(*e.now.Removing), e.names.layoutOf(e.now.topology)
	// A binding goes by itself with either of its ends.
	gone := before.pick(func(o object) bool { return !after.has(o) && (o.kind < queueBinding || after.hasEnds(o)) })
	err := e.session.destroy(gone...)
	if err != nil && lasting(err) == nil {
		return err
	}
	result := catalog{topology: e.now.topology}
	if err != nil {
		result.topology = *e.now.Removing // it may be removed again, with the permission
	}
	if err := e.store(result); err != nil {
		return err
	}
	return err
}
