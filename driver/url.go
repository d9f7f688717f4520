package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/anymq/anymq/api"
)

var (
	commonOptions = []string{"namespace", "name", "attach"}
	schemePattern = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9+.-]{0,31}$`)
)

// ParseURL reads scheme://user:password@host:port,host:port/path?option=value
// into a config that is ready for [Open]. Its errors match [api.ErrInvalid], and
// never quote the password.
func ParseURL(raw string) (Config, error) {
	scheme, rest, ok := strings.Cut(strings.TrimSpace(raw), "://")
	if !ok || !schemePattern.MatchString(scheme) {
		return Config{}, fmt.Errorf("%w: the URL must start with a scheme, as in mem://, amqp://localhost or rocketmq://localhost", api.ErrInvalid)
	}
	cfg := Config{
		Scheme:       strings.ToLower(scheme),
		OnConnection: func(api.ConnectionEvent) {},
		Logger:       slog.New(slog.DiscardHandler),
	}
	backend, err := lookup(cfg.Scheme)
	if err != nil {
		return Config{}, err
	}
	if err := cfg.parse(rest, backend); err != nil {
		return Config{}, fmt.Errorf("%w: %s URL: %w", api.ErrInvalid, cfg.Scheme, err)
	}
	return cfg, nil
}

// parse splits the URL itself because net/url takes only one host, and quotes
// the password in its errors.
func (cfg *Config) parse(rest string, backend Backend) error {
	var creds api.Credentials
	if at := strings.LastIndexByte(rest, '@'); at >= 0 {
		var err error
		if creds, err = parseUser(rest[:at]); err != nil {
			return err
		}
		rest = rest[at+1:]
	}
	cfg.Credentials = func(context.Context) (api.Credentials, error) { return creds, nil }
	if strings.Contains(rest, "#") {
		return errors.New("write # as %23")
	}
	rest, query, _ := strings.Cut(rest, "?")
	hosts, path, _ := strings.Cut(rest, "/")
	var err error
	if cfg.Path, err = url.PathUnescape(path); err != nil {
		return errors.New("the path has a bad escape; write % as %25")
	}
	if cfg.Addrs, err = parseHosts(hosts, backend.Port); err != nil {
		return err
	}
	return cfg.parseOptions(query, backend)
}

func parseUser(userinfo string) (api.Credentials, error) {
	if strings.ContainsAny(userinfo, "/?") {
		return api.Credentials{}, errors.New("it has a / or ? before an @, so the password's end is ambiguous; " +
			"write them as %2F and %3F in a password, and @ as %40 after the host")
	}
	user, password, _ := strings.Cut(userinfo, ":")
	user, userErr := url.PathUnescape(user)
	password, passwordErr := url.PathUnescape(password)
	if userErr != nil || passwordErr != nil {
		return api.Credentials{}, errors.New("the user or password has a bad escape; write % as %25")
	}
	return api.Credentials{Username: user, Password: password}, nil
}

func parseHosts(hosts string, defaultPort int) ([]string, error) {
	if defaultPort == 0 {
		return []string{hosts}, nil
	}
	var addrs []string
	// RocketMQ's own settings separate addresses with semicolons.
	for entry := range strings.FieldsFuncSeq(hosts, func(r rune) bool { return r == ',' || r == ';' }) {
		// The entry is not quoted: with the @ forgotten, it holds the password.
		u, err := url.Parse("//" + strings.TrimSpace(entry))
		if err != nil || u.Hostname() == "" || (strings.Contains(u.Hostname(), ":") && u.Host[0] != '[') {
			return nil, fmt.Errorf("address %d is not host, host:port or [IPv6]:port", len(addrs)+1)
		}
		port := cmp.Or(u.Port(), strconv.Itoa(defaultPort))
		if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
			return nil, fmt.Errorf("the port of address %d is not between 1 and 65535", len(addrs)+1)
		}
		addrs = append(addrs, net.JoinHostPort(u.Hostname(), port))
	}
	if len(addrs) == 0 {
		return nil, errors.New("it has no host")
	}
	return addrs, nil
}

func (cfg *Config) parseOptions(query string, backend Backend) error {
	values, err := url.ParseQuery(query)
	if err != nil {
		return fmt.Errorf("options: %w", err)
	}
	known := slices.Concat(commonOptions, backend.Options)
	if backend.TLS {
		known = append(known, tlsOptions...)
	}
	cfg.Options = map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		switch {
		case !backend.TLS && slices.Contains(tlsOptions, key):
			return fmt.Errorf("option %q needs a scheme with TLS", key)
		case !slices.Contains(known, key):
			return fmt.Errorf("unknown option %q (known: %s)", key, strings.Join(known, ", "))
		case len(values[key]) > 1:
			return fmt.Errorf("option %q is given twice", key)
		case slices.Contains(backend.Options, key):
			cfg.Options[key] = values.Get(key)
		}
	}
	cfg.Namespace, cfg.Name = values.Get("namespace"), values.Get("name")
	if values.Has("attach") {
		if cfg.Attach, err = strconv.ParseBool(values.Get("attach")); err != nil {
			return fmt.Errorf("option attach is %q, not true or false", values.Get("attach"))
		}
	}
	if backend.TLS {
		cfg.TLS, err = loadTLS(values)
	}
	return err
}
