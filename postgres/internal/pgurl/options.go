package pgurl

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

var (
	// serverSettings are passed on to the server, as is any name with a dot. Others are refused, so
	// that a mistyped option is found without connecting.
	serverSettings = strings.Fields(`application_name options search_path timezone datestyle role statement_timeout lock_timeout
		idle_in_transaction_session_timeout synchronous_commit default_transaction_isolation`)
	// needless are libpq's options for what the client does in its own way, or does not use.
	needless = strings.Fields(`keepalives keepalives_idle keepalives_interval keepalives_count tcp_user_timeout client_encoding
		load_balance_hosts sslcompression gsslib gssdelegation`)
	// unsupported are libpq's options that ask for a check that pgx cannot make.
	unsupported = strings.Fields("sslcrl sslcrldir requirepeer requiressl")

	tlsVersions = map[string]uint16{
		"tlsv1": tls.VersionTLS10, "tlsv1.1": tls.VersionTLS11, "tlsv1.2": tls.VersionTLS12, "tlsv1.3": tls.VersionTLS13,
	}
	namesNoHost = regexp.MustCompile(`^\w+://([^/@]*@)?(:\d*)?[/?]`)
	hostOption  = regexp.MustCompile(`[?&]host=`)
)

// applyOptions deals with the options that pgx does not know, all of which it would send to the server.
func applyOptions(c *pgconn.Config, url string) error {
	for _, name := range slices.Sorted(maps.Keys(c.RuntimeParams)) {
		if slices.Contains(serverSettings, strings.ToLower(name)) || strings.Contains(name, ".") {
			continue
		}
		value := c.RuntimeParams[name]
		delete(c.RuntimeParams, name)
		var err error
		switch {
		case slices.Contains(needless, name), name == "gssencmode" && value != "require":
		case slices.Contains(unsupported, name), name == "gssencmode":
			err = fmt.Errorf("option %q is libpq's, and the Go driver cannot honour it", name)
		case name == "fallback_application_name":
			c.RuntimeParams["application_name"] = cmp.Or(c.RuntimeParams["application_name"], value)
		case name == "ssl_min_protocol_version", name == "ssl_max_protocol_version":
			err = limitTLS(c, name, value)
		case name == "hostaddr":
			err = useAddresses(c, strings.Split(value, ","), namesNoHost.MatchString(url) && !hostOption.MatchString(url))
		case strings.Contains(url, "password="):
			err = errors.New("it has an unknown option, which may be the rest of the password; write & there as %26")
		default:
			err = fmt.Errorf("unknown option %q (known: namespace, name, and those of psql; give a server's setting as options=-c%%20name%%3Dvalue)", name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func limitTLS(c *pgconn.Config, option, value string) error {
	version, ok := tlsVersions[strings.ToLower(value)]
	if !ok {
		return fmt.Errorf("option %q is not a version such as TLSv1.3", option)
	}
	for _, server := range append([]*pgconn.FallbackConfig{{TLSConfig: c.TLSConfig}}, c.Fallbacks...) {
		switch config := server.TLSConfig; {
		case config == nil:
		case option == "ssl_min_protocol_version":
			config.MinVersion = version
		default:
			config.MaxVersion = version
		}
	}
	return nil
}

// useAddresses has each host's name stand for the address in the same place of hostaddr.
func useAddresses(c *pgconn.Config, addresses []string, noHost bool) error {
	hosts := []string{c.Host}
	for _, server := range c.Fallbacks {
		hosts = append(hosts, server.Host)
	}
	hosts = slices.Compact(hosts) // a host comes twice if it is tried with TLS and without
	if noHost || len(hosts) != len(addresses) || slices.ContainsFunc(addresses, func(a string) bool { return net.ParseIP(a) == nil }) {
		return errors.New(`option "hostaddr" needs a host for each of its IP addresses; to use an address alone, give it as the host`)
	}
	c.LookupFunc = func(_ context.Context, host string) ([]string, error) {
		return []string{addresses[slices.Index(hosts, host)]}, nil
	}
	return nil
}
