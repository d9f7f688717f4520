package workload

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"

	"github.com/anymq/anymq/internal/testenv/testchild"
)

// A Worker is a child process that follows a plan, as the parent sees it.
type Worker struct {
	// ID is the Client of its events. Further clients have the next IDs.
	ID int

	run      *Run
	child    *testchild.Child
	commands *json.Encoder
	answers  chan string
	// stopped says that the parent ended the worker, and hasKiller that its plan lets a message end it.
	stopped, hasKiller bool
	// requested is how many messages it has been asked to send.
	requested int
}

// Start starts a worker, and waits until it has declared its part.
func (r *Run) Start(ctx context.Context, plan Plan) (*Worker, error) {
	plan.URL, plan.Clients = cmp.Or(plan.URL, r.url), max(plan.Clients, 1)
	w := &Worker{ID: r.nextID, run: r, answers: make(chan string, 1)}
	w.hasKiller = slices.ContainsFunc(plan.Consumers, func(c Consumer) bool { return c.Killer != 0 })
	task, err := json.Marshal(assignment{plan, r.Namespace, r.shape, w.ID})
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(r.program)
	cmd.Env = append(os.Environ(), assignmentVariable+"="+string(task), "GORACE=halt_on_error=1")
	cmd.ExtraFiles = []*os.File{r.journal}
	input, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	w.commands = json.NewEncoder(input)
	if w.child, err = testchild.Start(cmd, func(line string) { w.answers <- line }); err != nil {
		return nil, err
	}
	r.workers, r.nextID = append(r.workers, w), r.nextID+plan.Clients
	return w, r.Await(ctx, fmt.Sprint("worker ", w.ID, " to start"), func(l *Ledger) bool { return l.Count(Ready, w.ID) > 0 })
}

func (r *Run) checkWorkers() error {
	for _, w := range r.workers {
		if !w.stopped && w.Ended() && (!w.hasKiller || w.child.ExitCode() != -1) {
			return fmt.Errorf("worker %d ended with code %d:\n%s", w.ID, w.child.ExitCode(), w.child.Stderr())
		}
	}
	return nil
}

// Send has the producer send more messages, and returns the number of the last. From now on it sends rate of them a
// second, or as many as it can for 0. A failure shows in the next wait, as a worker that has ended.
func (w *Worker) Send(more, rate int) (last int) {
	w.requested += more
	_ = w.commands.Encode(command{UpTo: w.requested, Rate: rate})
	return w.requested
}

// Succeed starts a producer in place of one that was killed. Like a careful application, it
// sends again from the first message that was not confirmed.
func (r *Run) Succeed(ctx context.Context, killed *Worker, plan Plan) (*Worker, error) {
	r.Look(func(l *Ledger) {
		for plan.Sent < killed.requested && l.history(plan.Sent+1).confirmed {
			plan.Sent++
		}
	})
	w, err := r.Start(ctx, plan)
	if err == nil {
		w.Send(killed.requested, 0)
	}
	return w, err
}

// Measure asks the worker what it uses.
func (w *Worker) Measure() (u Usage, err error) {
	if err := w.commands.Encode(command{Measure: true}); err != nil {
		return u, err
	}
	select {
	case answer := <-w.answers:
		err = json.Unmarshal([]byte(answer), &u)
		return u, err
	case <-w.child.Ended():
		return u, fmt.Errorf("worker %d has ended:\n%s", w.ID, w.child.Stderr())
	}
}

// Ended reports whether the process is gone.
func (w *Worker) Ended() bool {
	select {
	case <-w.child.Ended():
		return true
	default:
		return false
	}
}

// Kill ends the worker with SIGKILL, and returns when it is gone.
func (w *Worker) Kill() {
	w.stopped = true
	w.child.Kill()
}

// Stop has the worker drain and close its clients, and fails unless that goes well.
func (w *Worker) Stop(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	w.stopped = true
	return w.child.Stop(ctx)
}
