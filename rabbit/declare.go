package rabbit

import (
	"context"
	"fmt"
	"slices"
	"time"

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
	return e.finishCreating(named)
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
	return true, e.read(ctx, false)
}

func (e *editor) read(ctx context.Context, exact bool) error {
	stream := e.names.catalog()
	d, err := e.session.readRegister(ctx, stream, exact, e.append)
	if err != nil || d == nil {
		return err
	}
	if known, _ := e.catalogs.current(); d.Headers[headerRevision] == any(known.Revision) {
		e.now = known
	} else if e.now, err = decodeCatalog(stream, d.Body); err != nil {
		return err
	}
	if !exact {
		e.now = e.catalogs.offer(e.now)
	}
	return nil
}

func (e *editor) append(_ context.Context, record entry) error {
	return e.session.write(e.names.router(), record)
}

func (e *editor) unfinished() bool { return e.now.Creating != nil || e.now.Removing != nil }

// catchUp reads the catalog exactly, and finishes what a dead client began.
func (e *editor) catchUp(ctx context.Context) error {
	if err := e.read(ctx, true); err != nil {
		return err
	}
	switch {
	case e.now.Removing != nil:
		return e.finishRemoving()
	case e.now.Creating != nil:
		err := e.finishCreating(func(object) bool { return false })
		if err != nil && !e.unfinished() {
			e.logger.Warn("anymq: dropped another client's unfinished declaration", "error", err)
			return nil
		}
		return err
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
// selects. If the broker refuses one, it undoes the others and drops the intent.
func (e *editor) finishCreating(also func(object) bool) error {
	before, after := e.names.layoutOf(e.now.topology), e.names.layoutOf(*e.now.Creating)
	outdated := before.pick(func(o object) bool { return !after.has(o) })
	made, err := e.build(after.pick(func(o object) bool { return !before.has(o) || also(o) }), outdated, before)
	if err == nil {
		return e.store(catalog{topology: *e.now.Creating})
	}
	if lasting(err) == nil && !missing(err) {
		return err
	}
	// What cannot be undone, for want of a permission, does no harm.
	_ = e.session.destroy(made...)
	_ = e.session.create(outdated...)
	if err := e.store(catalog{topology: e.now.topology}); err != nil {
		return err
	}
	return err
}

// build creates objects and removes outdated bindings, and returns what it made
// that was not there before.
func (e *editor) build(objects, outdated []object, before *layout) (made []object, err error) {
	var markers []entry
	slots, _ := slices.BinarySearchFunc(objects, slotBinding, func(o object, k objectKind) int { return int(o.kind - k) })
	create := func(objects []object) error {
		for _, o := range objects {
			if err := e.session.create(o); err != nil {
				return err
			}
			if before.has(o) {
				continue
			}
			made = append(made, o)
			if o.kind == streamObject {
				markers = append(markers, newMarker(o.name))
			}
		}
		return nil
	}
	if err := create(objects[:slots]); err != nil {
		return made, err
	}
	if err := e.session.write(e.names.router(), markers...); err != nil {
		return made, err
	}
	if err := e.session.destroy(outdated...); err != nil {
		return made, err
	}
	err = create(objects[slots:])
	return made, err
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
