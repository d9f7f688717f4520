package anymq

import (
	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/internal/txn"
)

// Join returns sends and acks that are part of tx, a transaction of the database that
// holds the client's messages. They take effect if and only if tx commits, which is the
// caller's to do. Unless the client's capabilities have Join, every call gives
// [errors.ErrUnsupported]. Store.Join of package sqlmq begins, acks and commits for a handler.
//
// A send returns once its message is stored in tx. That is also when send middleware and
// the callback of SendAsync are told. A message that is refused, as for an unknown topic,
// leaves tx usable.
//
// Ack takes the deliveries of Push and Simple consumers, and fails as a whole. Roll tx back
// if it does: [api.ErrLeaseLost] means that another consumer may have the message. Once tx
// has ended, return from the handler, or settle with the Simple consumer, as usual. After a
// commit that only frees the consumer's hold.
func (c *Client) Join(tx api.Execer) api.Tx { return txn.Join(c.producer, c.broker, tx) }
