package testbroker

import (
	"crypto/tls"
)

func withoutCertificate(b *Broker) *tls.Config {
	config := b.TLSConfig()
	config.Certificates = nil
	return config
}
