// Package pgurl reads the URLs that psql takes. pgx does most of that, with the PG variables of
// the environment and the password and service files.
package pgurl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
)

const (
	// wholeURL is the key in driver.Config.Options under which Parse leaves the URL.
	wholeURL = "url"

	defaultConnections = 8
	// answerTimeout bounds a dial, and the test of a connection that has been idle.
	answerTimeout = 10 * time.Second
	idleTime      = 30 * time.Second
)

// strayAt finds an @ in the hosts or the database's name. It comes of a password with an @ or a /
// in it, whose rest would be shown in errors.
var strayAt = regexp.MustCompile(`^\w+://([^/@]*@[^?]*|[^/@]*/[^?]*)@`)

// atInOptions finds options that follow the host directly and hold an @. psql would take what is
// before that for the user and what is after it for the host, which errors show.
var atInOptions = regexp.MustCompile(`^\w+://[^/@]*\?\w+=[^/@]*@`)

// Parse is [driver.Backend.Parse].
func Parse(url string, cfg *driver.Config) error {
	config, err := parse(url)
	if err != nil {
		return err
	}
	c := config.ConnConfig
	for _, server := range append([]*pgconn.FallbackConfig{{Host: c.Host, Port: c.Port}}, c.Fallbacks...) {
		if addr := net.JoinHostPort(server.Host, strconv.Itoa(int(server.Port))); !slices.Contains(cfg.Addrs, addr) {
			cfg.Addrs = append(cfg.Addrs, addr)
		}
	}
	cfg.Path, cfg.Options = c.Database, map[string]string{wholeURL: url}
	cfg.Credentials = func(context.Context) (api.Credentials, error) {
		return api.Credentials{Username: c.User, Password: c.Password}, nil
	}
	return nil
}

// PoolConfig returns the pool for a config that [Parse] has filled. The URL's search_path comes
// apart, to be set in each transaction, because PgBouncer refuses it at the start of a session.
func PoolConfig(cfg driver.Config) (config *pgxpool.Config, searchPath string, err error) {
	url := cfg.Options[wholeURL]
	if config, err = parse(url); err != nil {
		return nil, "", fmt.Errorf("%w: %w", api.ErrInvalid, err)
	}
	if !strings.Contains(url, "pool_max_conns=") {
		config.MaxConns = defaultConnections
	}
	if !strings.Contains(url, "pool_max_conn_idle_time=") {
		config.MaxConnIdleTime = idleTime
	}
	config.PingTimeout = cmp.Or(config.PingTimeout, answerTimeout)
	// By default, pgx would test the connection before each of a waiting reader's polls.
	config.ShouldPing = func(_ context.Context, c pgxpool.ShouldPingParams) bool { return c.IdleDuration > answerTimeout }
	config.BeforeConnect = func(ctx context.Context, c *pgx.ConnConfig) error {
		credentials, err := cfg.Credentials(ctx)
		c.User, c.Password = cmp.Or(credentials.Username, c.User), cmp.Or(credentials.Password, c.Password)
		return err
	}

	c := config.ConnConfig
	c.Database, c.ConnectTimeout = cfg.Path, cmp.Or(c.ConnectTimeout, answerTimeout)
	// Even a consumer writes, so among several hosts only the primary will do.
	c.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	c.RuntimeParams["application_name"] = cmp.Or(cfg.Name, c.RuntimeParams["application_name"], "anymq")
	searchPath = c.RuntimeParams["search_path"]
	delete(c.RuntimeParams, "search_path")
	return config, searchPath, nil
}

func parse(url string) (*pgxpool.Config, error) {
	if _, rest, _ := strings.Cut(url, ":"); !strings.HasPrefix(rest, "//") {
		return nil, errors.New("it must have // after its scheme, as in postgres://localhost/shop")
	}
	if strayAt.MatchString(url) {
		return nil, errors.New("it has an @ after its host; in a password, write @ as %40 and / as %2F")
	}
	if atInOptions.MatchString(url) {
		return nil, errors.New("it has a ? before an @; put a / before the ? that starts the options, or write ? in a password as %3F")
	}
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		return nil, withoutURL(err)
	}
	if c := config.ConnConfig; strings.Contains(strings.ToLower(c.Host+c.Database), "password=") {
		return nil, errors.New("its host or database holds a password; options come after a ?, with & between them")
	}
	return config, applyOptions(&config.ConnConfig.Config, url)
}

// withoutURL keeps the cause of pgx's error. That quotes the URL, and hides the password only
// where it is in its proper place.
func withoutURL(err error) error {
	failed, ok := errors.AsType[*pgconn.ParseConfigError](err)
	if !ok {
		return err
	}
	failed.ConnString = ""
	cause := strings.TrimPrefix(failed.Error(), "cannot parse ``: ")
	if strings.HasPrefix(cause, "failed to parse as URL") {
		cause = "it is not user:password@host:port/database?option=value; write % as %25, a space as %20, and = or & in a value as %3D or %26"
	}
	return errors.New(cause)
}
