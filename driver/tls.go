package driver

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/url"
	"os"
)

var tlsOptions = []string{"tls_ca", "tls_cert", "tls_key", "tls_server_name"}

// loadTLS builds a verifying config from the PEM files that a URL names.
func loadTLS(options url.Values) (*tls.Config, error) {
	cfg := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: options.Get("tls_server_name")}
	if file := options.Get("tls_ca"); file != "" {
		pem, err := os.ReadFile(file)
		if err != nil {
			return nil, fmt.Errorf("option tls_ca: %w", err)
		}
		cfg.RootCAs = x509.NewCertPool()
		if !cfg.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("option tls_ca: %q holds no PEM certificate", file)
		}
	}
	if options.Has("tls_cert") || options.Has("tls_key") {
		cert, err := tls.LoadX509KeyPair(options.Get("tls_cert"), options.Get("tls_key"))
		if err != nil {
			return nil, fmt.Errorf("options tls_cert and tls_key: %w", err)
		}
		cfg.Certificates = []tls.Certificate{cert}
	}
	return cfg, nil
}
