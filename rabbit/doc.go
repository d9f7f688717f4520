// Package rabbit is the RabbitMQ backend. Importing it registers the schemes
// amqp and amqps:
//
//	import _ "github.com/anymq/anymq/rabbit"
//
// It speaks AMQP 0-9-1 to RabbitMQ 3.10 or later, keeps messages in quorum
// queues and logs in streams, and needs no plugin. docs/rabbitmq.md lists its
// options and all that it creates in the broker.
package rabbit
