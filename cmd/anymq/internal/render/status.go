package render

import (
	"fmt"
	"io"
	"strings"
	"sync"
	"time"
)

const (
	terminalPace = 250 * time.Millisecond
	logPace      = 5 * time.Second
)

// Status writes notes and progress for people. It is safe for concurrent use.
type Status struct {
	w        io.Writer
	terminal bool

	mu    sync.Mutex
	drawn int // the width of the progress line on the screen
}

// NewStatus returns a status that writes to w.
func NewStatus(w io.Writer) *Status { return &Status{w: w, terminal: IsTerminal(w)} }

// Write writes text, escaped, in place of any progress line.
func (s *Status) Write(text []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.erase(); s.terminal && len(text) > 1 {
		_, _ = io.WriteString(s.w, "\r") // over the ^C that the terminal may have echoed
	}
	_, err := io.WriteString(s.w, Prose(string(text)))
	return len(text), err
}

// Note writes a line. There is nowhere to report its failure.
func (s *Status) Note(format string, args ...any) { _, _ = fmt.Fprintf(s, format+"\n", args...) }

// Progress shows describe's text until stop is called: in place on a terminal, and
// otherwise as an occasional line. Quick work shows nothing.
func (s *Status) Progress(describe func() string) (stop func()) {
	pace := logPace
	if s.terminal {
		pace = terminalPace
	}
	done := make(chan struct{})
	var showing sync.WaitGroup
	showing.Go(func() {
		for tick := time.Tick(pace); ; {
			select {
			case <-tick:
				s.draw(Prose(describe()) + "...")
			case <-done:
				_, _ = s.Write(nil)
				return
			}
		}
	})
	return sync.OnceFunc(func() {
		close(done)
		showing.Wait()
	})
}

func (s *Status) draw(text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.erase()
	if s.terminal {
		s.drawn = len(text)
	} else {
		text += "\n"
	}
	_, _ = io.WriteString(s.w, text)
}

func (s *Status) erase() {
	if s.drawn > 0 {
		_, _ = io.WriteString(s.w, "\r"+strings.Repeat(" ", s.drawn+len("^C"))+"\r")
		s.drawn = 0
	}
}
