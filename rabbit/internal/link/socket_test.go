package link

import (
	"context"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func pipe(t *testing.T) (*socket, net.Conn) {
	near, far := net.Pipe()
	s := newSocket(near, near)
	t.Cleanup(func() {
		s.Close()
		<-s.stopped
	})
	return s, far
}

func TestWritesNeverBlockAndGoOutTogether(t *testing.T) {
	s, far := pipe(t)
	const writes = highWater/4 + 1
	for range writes {
		_, err := s.Write([]byte("word"))
		require.NoError(t, err)
	}
	assert.NotNil(t, s.congested())
	brief, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, s.flush(brief), context.DeadlineExceeded)

	reads := 0
	for buf, left := make([]byte, 4*writes), 4*writes; left > 0; reads++ {
		n, err := far.Read(buf)
		require.NoError(t, err)
		left -= n
	}
	assert.LessOrEqual(t, reads, 2)
	require.NoError(t, s.flush(t.Context()))
	assert.Nil(t, s.congested())
}

func TestFlushReportsWhatWasNotSent(t *testing.T) {
	s, far := pipe(t)
	_, err := s.Write([]byte("ack"))
	require.NoError(t, err)
	far.Close()
	assert.ErrorIs(t, s.flush(t.Context()), io.ErrClosedPipe)
}

func TestASilentBrokerEndsTheSocket(t *testing.T) {
	s, _ := pipe(t)
	s.limitSilence(10 * time.Millisecond)
	_, err := s.Read(make([]byte, 1))
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	_, err = s.Write([]byte("late"))
	assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
}
