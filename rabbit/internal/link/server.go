package link

import (
	"strings"

	"github.com/anymq/anymq/rabbit/internal/format"
)

// Version is the server's release, as it said in the handshake.
func (c *Conn) Version() string { return format.Text(c.amqp.Properties["version"]) }

// IsRabbit3 reports whether the server is older than RabbitMQ 4.0.
func (c *Conn) IsRabbit3() bool { return strings.HasPrefix(c.Version(), "3.") }

// Address is the one of the URL's addresses that the connection was made to.
func (c *Conn) Address() string { return c.dialer.cfg.Addrs[c.addr] }
