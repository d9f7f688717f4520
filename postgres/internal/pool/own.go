package pool

import (
	"context"
	"fmt"
	"net"
	"sync"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/internal/kit"
)

// own is a pool that can close its sockets. pgx takes its leave of a broken connection in
// the background, and waits 15 s for a server that does not answer.
type own struct {
	borrowed
	open     context.Context // ends when the pool closes
	closeAll context.CancelFunc

	mu           sync.Mutex
	present      context.Context // ends at the next Reset, and with it the sockets that were dialled before
	closePresent context.CancelFunc
}

// New returns a pool that belongs to the client. It does not connect.
func New(config *pgxpool.Config) (Pool, error) {
	p := new(own)
	p.open, p.closeAll = context.WithCancel(context.Background())
	p.present, p.closePresent = context.WithCancel(p.open)

	config.ConnConfig.OnNotice = noteUnreplicated
	dial := config.ConnConfig.DialFunc
	config.ConnConfig.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		p.mu.Lock()
		present := p.present
		p.mu.Unlock()
		ctx, cancel := kit.Bind(ctx, present)
		defer cancel()
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return socket{conn, context.AfterFunc(present, func() { conn.Close() })}, nil
	}
	var err error
	if p.pool, err = pgxpool.NewWithConfig(p.open, config); err != nil {
		p.closeAll()
		return nil, fmt.Errorf("%w: %w", api.ErrInvalid, err)
	}
	return p, nil
}

func (p *own) Reset() {
	p.mu.Lock()
	p.closePresent()
	p.present, p.closePresent = context.WithCancel(p.open)
	p.mu.Unlock()
	p.pool.Reset()
}

func (p *own) Close(ctx context.Context) {
	defer p.closeAll()
	defer context.AfterFunc(ctx, p.closeAll)()
	p.pool.Close()
}

type socket struct {
	net.Conn
	forget func() bool
}

func (s socket) Close() error {
	s.forget()
	return s.Conn.Close()
}
