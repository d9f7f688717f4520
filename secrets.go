package anymq

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"net/url"
	"strings"

	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/check"
)

const hidden = "[hidden]"

func hide(secret string) string {
	if secret == "" {
		return ""
	}
	return hidden
}

// shownConfig is a Config without its secrets, and without the methods that lead to it.
type shownConfig Config

// shown is all that printing and encoding get to see. A URL that does not parse is
// hidden too, since any part of it may be the password.
func (c Config) shown() shownConfig {
	c.Password = hide(c.Password)
	if _, err := driver.ParseURL(c.URL); err != nil || holdsCredentials(c.URL) {
		c.URL = hide(c.URL)
	}
	return shownConfig(c)
}

// holdsCredentials allows for PostgreSQL's URLs, which may give a password as an option,
// and may escape the option's name.
func holdsCredentials(raw string) bool {
	plain, err := url.PathUnescape(raw)
	return err != nil || strings.Contains(raw, "@") || strings.Contains(plain, "password")
}

// Format prints the config with [hidden] in place of the password, and of a URL that
// may hold credentials.
func (c Config) Format(f fmt.State, verb rune) { fmt.Fprintf(f, fmt.FormatString(f, verb), c.shown()) }

// MarshalJSON hides what [Config.Format] hides, because JSON is how loggers show a struct.
func (c Config) MarshalJSON() ([]byte, error) { return json.Marshal(c.shown()) }

// MarshalYAML hides what [Config.Format] hides.
func (c Config) MarshalYAML() (any, error) { return c.shown(), nil }

// checkNotHidden keeps a config that was encoded and read back from passing for a whole one.
func checkNotHidden(url, password string) error {
	if url == hidden || password == hidden {
		return check.Invalid("the config's url or password is %s, as encoding leaves it; put its value or a ${VARIABLE} there", hidden)
	}
	return nil
}

// LogValue gives log handlers the settings, without the credentials and TLS keys.
func (o Options) LogValue() slog.Value {
	return slog.GroupValue(
		slog.String("Name", o.Name), slog.String("Namespace", o.Namespace), slog.String("VirtualHost", o.VirtualHost),
		slog.String("Username", o.Username), slog.String("Password", hide(o.Password)), slog.Bool("TLS", o.TLS != nil),
		slog.Bool("WaitForBroker", o.WaitForBroker), slog.Duration("SendTimeout", o.SendTimeout), slog.Int("SendWindow", o.SendWindow),
	)
}

// Format prints [Options.LogValue] for every verb.
func (o Options) Format(f fmt.State, _ rune) { fmt.Fprint(f, o.LogValue()) }
