package driver_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
)

func TestMain(m *testing.M) {
	driver.Register("net", driver.Backend{Port: 99, Options: []string{"beat"}})
	driver.Register("nets", driver.Backend{Port: 98, TLS: true})
	driver.Register("local", driver.Backend{})
	driver.Register("own", driver.Backend{Parse: func(url string, cfg *driver.Config) error {
		cfg.Path = url
		return nil
	}})
	goleak.VerifyTestMain(m)
}

func TestURLsAsPeopleTypeThem(t *testing.T) {
	type parsed struct{ addrs, user, password, path, namespace string }
	for raw, want := range map[string]parsed{
		"net://h":                               {addrs: "h:99"},
		"  NET://h:1/\r\n":                      {addrs: "h:1"},
		"net://a:1, b;[::1]:3,[::2],":           {addrs: "a:1 b:99 [::1]:3 [::2]:99"},
		"net://u:p%40%2F%23%3F%25+@h":           {addrs: "h:99", user: "u", password: "p@/#?%+"},
		"net://u@x:p@s#s:@h":                    {addrs: "h:99", user: "u@x", password: "p@s#s:"},
		"net://h/%2F?namespace=n":               {addrs: "h:99", path: "/", namespace: "n"},
		"net://h?namespace=n&beat=1":            {addrs: "h:99", namespace: "n"},
		"net://u:p@s,s@h":                       {addrs: "h:99", user: "u", password: "p@s,s"},
		"net://a%3Ab:@h":                        {addrs: "h:99", user: "a:b"},
		"net://my_host.local:,[fe80::1%25eth0]": {addrs: "my_host.local:99 [fe80::1%eth0]:99"},
		"local://":                              {},
		"local://shared/?namespace=a.b":         {addrs: "shared", namespace: "a.b"},
	} {
		cfg, err := driver.ParseURL(raw)
		require.NoError(t, err, raw)
		creds, err := cfg.Credentials(t.Context())
		require.NoError(t, err)
		assert.Equal(t, want, parsed{strings.Join(cfg.Addrs, " "), creds.Username, creds.Password, cfg.Path, cfg.Namespace}, raw)
	}
}

func TestBadURLsNameTheCauseAndHideThePassword(t *testing.T) {
	notPEM := filepath.Join(t.TempDir(), "ca.pem")
	require.NoError(t, os.WriteFile(notPEM, []byte("text"), 0o600))
	for raw, cause := range map[string]string{
		"":                                        "must start with a scheme",
		"u:secret@h":                              "must start with a scheme",
		"kafka://u:secret@h":                      `unknown URL scheme "kafka"`,
		"amqp://u:secret@h":                       `import _ "github.com/anymq/anymq/rabbit"`,
		"net://u:secret@":                         "no host",
		"net://u:secret":                          "address 1",
		"net://u:secret/x@h":                      "%2F",
		"net://u:secret%@h":                       "%25",
		"net://u:secret@a,b:0":                    "port of address 2",
		"net://u:secret@h:65536":                  "port of address 1",
		"net://u:secret@::1":                      "[IPv6]",
		"net://u:secret@h/a#b":                    "%23",
		"net://u:secret@h/100%":                   "%25",
		"net://h?password=secret":                 `unknown option "password" (known: namespace, name, attach, beat)`,
		"net://h?beat=1&beat=2":                   "given twice",
		"net://u%3Asecret@h":                      "colon between the user and the password is escaped",
		"net://u%3Asecret%40h":                    "address 1",
		"'net://u:secret@h'":                      "remove the quotes",
		"net://h1,net://h2":                       "second scheme",
		"net://u:secret@h1/v;net://u:secret@h2/v": "second scheme",
		"net://h1?beat=1,net://h2":                "second scheme",
		"net://u:secret@h1,u:secret@h2":           "second user",
		"net://u:secret@h1/v, w:secret@h2/v":      "second user",
		"net://u@h1,u@h2":                         "second user",
		"net://h1/v,h2/v":                         "address after its path",
		"net://h1 h2":                             "address 1",
		"net://:1":                                "address 1",
		"net://h?secret":                          "option 1 is not name=value",
		"net://h?pw=my&a_secret=x":                `unknown option "pw"`,
		"net://h?name=a;namespace=b":              "separate options with &",
		"net://h?name=%secret":                    "bad escape",
		"net://h?attach=secret":                   "not true or false",
		"nets://h?tls_key=BEGIN+secret&tls_cert=" + notPEM: "the file of option tls_key: ",
		"net://h?attach=maybe":                             "not true or false",
		"net://h?tls_ca=x":                                 "needs a scheme with TLS",
		"nets://h?tls_ca=" + notPEM:                        "no PEM certificate",
		"nets://h?tls_cert=" + notPEM:                      "tls_key",
	} {
		_, err := driver.ParseURL(raw)
		require.ErrorIs(t, err, api.ErrInvalid, raw)
		require.ErrorContains(t, err, cause)
		assert.NotContains(t, err.Error(), "secret")
	}
}

func TestABackendThatParsesGetsAllButTheCommonOptions(t *testing.T) {
	for raw, want := range map[string]string{
		"OWN:file.db?namespace=n":             "own:file.db",
		"own:///a/b?x=1&namespace=n&y=a+%20b": "own:///a/b?x=1&y=a+%20b",
		"own://u:p?name=x@h?namespace=n":      "own://u:p?name=x@h",
	} {
		cfg, err := driver.ParseURL(raw)
		require.NoError(t, err, raw)
		assert.Equal(t, []string{want, "n", ""}, []string{cfg.Path, cfg.Namespace, cfg.Name})
	}
	_, err := driver.ParseURL("sqlite:file.db")
	require.ErrorContains(t, err, `import _ "github.com/anymq/anymq/sqlite"`)
}

func TestTLSVerifiesByDefault(t *testing.T) {
	cfg, err := driver.ParseURL("nets://h?tls_server_name=broker")
	require.NoError(t, err)
	assert.False(t, cfg.TLS.InsecureSkipVerify)
	assert.Equal(t, "broker", cfg.TLS.ServerName)
}

func FuzzParseURL(f *testing.F) {
	f.Add("", "a:1,b/v?namespace=n")
	f.Add("%zz/?#@", "[::1]:2?beat=%")
	f.Fuzz(func(t *testing.T, password, rest string) {
		const secret = "s3cr3t"
		if strings.Contains(rest, secret) {
			return
		}
		cfg, err := driver.ParseURL("net://u:" + password + secret + "@" + rest)
		if err != nil {
			require.ErrorIs(t, err, api.ErrInvalid)
			require.NotContains(t, err.Error(), secret)
		} else {
			require.NotEmpty(t, cfg.Addrs)
		}
	})
}
