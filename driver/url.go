package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/anymq/anymq/api"
)

var (
	schemePattern = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9+.-]{0,31}$`)
	hostPattern   = regexp.MustCompile(`^[\pL\pN._~-]*$`)
	userPattern   = regexp.MustCompile(`^//[^/@]*@`)
	// Other clients take lists of whole URLs, of user:password@host or of host/path.
	secondScheme = regexp.MustCompile(`^[^?]*://|[,;]\s*\w+://`)
	secondUser   = regexp.MustCompile(`@[^@]*[,;]\s*([^@,;:]*)(:?)`)
	secondPath   = regexp.MustCompile(`[,;].*[/:]`)
)

const oneURL = "list several addresses in one URL, as in user:password@host1,host2/path"

// ParseURL reads scheme://user:password@host:port,host:port/path?option=value
// into a config that is ready for [Open]. Its errors match [api.ErrInvalid]. They
// quote only the scheme and the names of options, since in a mistyped URL any other
// part may be the password.
func ParseURL(raw string) (Config, error) {
	scheme, rest, ok := strings.Cut(strings.TrimSpace(raw), ":")
	if strings.IndexAny(scheme, `"'`) == 0 {
		return Config{}, fmt.Errorf("%w: the URL starts with a quotation mark; remove the quotes around it", api.ErrInvalid)
	}
	if !ok || !schemePattern.MatchString(scheme) || !strings.HasPrefix(rest, "//") && !takesAnyForm(strings.ToLower(scheme)) {
		return Config{}, fmt.Errorf("%w: the URL must start with a scheme, as in mem://, amqp://localhost or rocketmq://localhost", api.ErrInvalid)
	}
	cfg := NewConfig(strings.ToLower(scheme))
	backend, err := lookup(cfg.Scheme)
	if err != nil {
		return Config{}, err
	}
	if backend.Parse != nil {
		err = cfg.parseByBackend(rest, backend)
	} else {
		err = cfg.parse(strings.TrimPrefix(rest, "//"), backend)
	}
	if err != nil {
		return Config{}, fmt.Errorf("%w: %s URL: %w", api.ErrInvalid, cfg.Scheme, err)
	}
	return cfg, nil
}

// takesAnyForm reports whether the scheme may be followed by something other than //.
// For any other, what stands before the colon may be a user's name.
func takesAnyForm(scheme string) bool {
	backend, err := lookup(scheme)
	return backend.Parse != nil || err != nil && bundled[scheme] != "" // so that the error names the missing import
}

// parseByBackend takes the common options out of the URL, and leaves the rest to the backend.
func (cfg *Config) parseByBackend(rest string, backend Backend) error {
	// A password may hold a question mark, so the options begin after the user.
	user := userPattern.FindString(rest)
	place, query, _ := strings.Cut(rest[len(user):], "?")
	var common, own []string
	for pair := range strings.FieldsFuncSeq(query, func(r rune) bool { return r == '&' }) {
		if key, _, _ := strings.Cut(pair, "="); slices.Contains(commonOptions, key) {
			common = append(common, pair)
		} else {
			own = append(own, pair)
		}
	}
	if err := cfg.parseOptions(strings.Join(common, "&"), Backend{}); err != nil {
		return err
	}
	if len(own) > 0 {
		place += "?" + strings.Join(own, "&")
	}
	return backend.Parse(cfg.Scheme+":"+user+place, cfg)
}

// parse splits the URL itself because net/url takes only one host, and quotes
// the password in its errors.
func (cfg *Config) parse(rest string, backend Backend) error {
	if secondScheme.MatchString(rest) {
		return errors.New("it has a second scheme; " + oneURL)
	}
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
	if secondPath.MatchString(path) {
		return errors.New("it has an address after its path; " + oneURL)
	}
	var err error
	if cfg.Path, err = url.PathUnescape(path); err != nil {
		return errors.New("the path has a bad escape; write % as %25")
	}
	if cfg.Addrs, err = parseHosts(hosts, backend); err != nil {
		return err
	}
	return cfg.parseOptions(query, backend)
}

func parseUser(userinfo string) (api.Credentials, error) {
	user, password, hasPassword := strings.Cut(userinfo, ":")
	for _, next := range secondUser.FindAllStringSubmatch(userinfo, -1) {
		if next[2] == ":" || strings.HasPrefix(user+"@", next[1]+"@") {
			return api.Credentials{}, errors.New("it has a second user; " + oneURL + ", or write an @ in the password as %40")
		}
	}
	if strings.ContainsAny(userinfo, "/?") {
		return api.Credentials{}, errors.New("it has a / or ? before an @, so the password's end is ambiguous; " +
			"write them as %2F and %3F in a password, and @ as %40 after the host")
	}
	user, userErr := url.PathUnescape(user)
	password, passwordErr := url.PathUnescape(password)
	if userErr != nil || passwordErr != nil {
		return api.Credentials{}, errors.New("the user or password has a bad escape; write % as %25")
	}
	if !hasPassword && strings.Contains(user, ":") {
		return api.Credentials{}, errors.New("the colon between the user and the password is escaped; " +
			"escape each of them alone, or give each a variable of its own")
	}
	return api.Credentials{Username: user, Password: password}, nil
}

func parseHosts(hosts string, backend Backend) ([]string, error) {
	if backend.Port == 0 {
		return []string{hosts}, nil
	}
	var addrs []string
	// RocketMQ's own settings separate addresses with semicolons.
	for entry := range strings.FieldsFuncSeq(cmp.Or(hosts, backend.Host), func(r rune) bool { return r == ',' || r == ';' }) {
		host, port, ok := splitAddress(strings.TrimSpace(entry))
		if host = cmp.Or(host, backend.Host); !ok || host == "" || strings.TrimSpace(entry) == "" {
			return nil, fmt.Errorf("address %d is not host, host:port or [IPv6]:port", len(addrs)+1)
		}
		port = cmp.Or(port, strconv.Itoa(backend.Port))
		if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
			return nil, fmt.Errorf("the port of address %d is not between 1 and 65535", len(addrs)+1)
		}
		addrs = append(addrs, net.JoinHostPort(host, port))
	}
	if len(addrs) == 0 {
		return nil, errors.New("it has no host")
	}
	return addrs, nil
}

func splitAddress(address string) (host, port string, ok bool) {
	if strings.HasPrefix(address, "[") {
		u, err := url.Parse("//" + address)
		if err != nil {
			return "", "", false
		}
		return u.Hostname(), u.Port(), true
	}
	// net/url refuses an escaped letter in a host, which RabbitMQ's URI specification allows.
	host, port, _ = strings.Cut(address, ":")
	host, err := url.PathUnescape(host)
	return host, port, err == nil && hostPattern.MatchString(host) && strings.Trim(port, "0123456789") == ""
}

// String says which broker the config names. It is put together from the scheme,
// addresses, path and namespace alone, so it cannot hold a credential.
func (cfg Config) String() string {
	text := cfg.Scheme + "://" + strings.Join(cfg.Addrs, ",")
	if cfg.Path != "" {
		text += "/" + url.PathEscape(cfg.Path)
	}
	if cfg.Namespace != "" {
		text += "?namespace=" + url.QueryEscape(cfg.Namespace)
	}
	return text
}

// Format prints [Config.String] for every verb, which keeps a TLS key out too.
func (cfg Config) Format(f fmt.State, verb rune) {
	fmt.Fprintf(f, fmt.FormatString(f, verb), cfg.String())
}

// LogValue gives log handlers [Config.String].
func (cfg Config) LogValue() slog.Value { return slog.StringValue(cfg.String()) }
