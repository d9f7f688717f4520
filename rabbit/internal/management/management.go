// Package management reads RabbitMQ's management API, which knows what AMQP cannot ask:
// the policies on a queue. It is optional, and no message depends on it.
package management

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
)

// Option is the URL option that holds the API's address.
const Option = "management"

// Client asks the API as the user of the AMQP connections.
type Client struct {
	base *url.URL
	cfg  driver.Config
}

// New returns nil if the URL does not have the option.
func New(cfg driver.Config) (*Client, error) {
	text, given := cfg.Options[Option]
	if !given {
		return nil, nil
	}
	base, err := url.Parse(text)
	if err != nil || base.Scheme != "http" && base.Scheme != "https" || base.Host == "" || base.User != nil {
		return nil, fmt.Errorf("%w: option %s must be an address with no user, as in http://localhost:15672", api.ErrInvalid, Option)
	}
	return &Client{base, cfg}, nil
}

// Queue is a queue or a stream, with the policies that apply to it.
type Queue struct {
	Name           string `json:"name"`
	Type           string `json:"type"`
	Exclusive      bool   `json:"exclusive"`
	Policy         string `json:"policy"`
	OperatorPolicy string `json:"operator_policy"`
	// Definition is that of both policies, merged. It is nil if the broker has not reported it,
	// which RabbitMQ 3 does only with the statistics that it gathers every few seconds.
	Definition definition `json:"effective_policy_definition"`
}

type definition map[string]json.RawMessage

// UnmarshalJSON also takes the empty list that older brokers write for an empty object.
func (d *definition) UnmarshalJSON(text []byte) error {
	if string(text) == "[]" {
		text = []byte("{}")
	}
	return json.Unmarshal(text, (*map[string]json.RawMessage)(d))
}

// Policies names the queue's policies, for a sentence.
func (q Queue) Policies() string {
	var names []string
	if q.Policy != "" {
		names = append(names, fmt.Sprintf("the policy %q", q.Policy))
	}
	if q.OperatorPolicy != "" {
		names = append(names, fmt.Sprintf("the operator policy %q", q.OperatorPolicy))
	}
	return cmp.Or(strings.Join(names, " with "), "a policy")
}

// Queues lists the queues whose names start with prefix.
func (c *Client) Queues(ctx context.Context, prefix string) (queues []Queue, _ error) {
	query := url.Values{"name": {"^" + regexp.QuoteMeta(prefix)}, "use_regex": {"true"}, "page_size": {"500"}}
	for number := 1; ; number++ {
		var page struct {
			Items []Queue `json:"items"`
			Pages int     `json:"page_count"`
		}
		query.Set("page", strconv.Itoa(number))
		address := strings.TrimSuffix(c.base.String(), "/") + "/api/queues/" + url.PathEscape(cmp.Or(c.cfg.Path, "/")) + "?" + query.Encode()
		if err := c.get(ctx, address, &page); err != nil {
			return nil, fmt.Errorf("asking the management API at %s: %w", c.base.Host, err)
		}
		if queues = append(queues, page.Items...); number >= page.Pages {
			return queues, nil
		}
	}
}

func (c *Client) get(ctx context.Context, address string, into any) error {
	creds, err := c.cfg.Credentials(ctx)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return err
	}
	if creds.Password == "" && creds.Token != "" {
		req.Header.Set("Authorization", "Bearer "+creds.Token)
	} else {
		req.SetBasicAuth(cmp.Or(creds.Username, "guest"), cmp.Or(creds.Password, "guest"))
	}
	// A bare transport follows no redirect, so the password goes only where the URL says.
	transport := &http.Transport{TLSClientConfig: c.cfg.TLS.Clone(), DisableKeepAlives: true}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	switch resp.StatusCode {
	case http.StatusOK:
		return json.NewDecoder(resp.Body).Decode(into)
	case http.StatusUnauthorized, http.StatusForbidden:
		return fmt.Errorf("%w: %s; the user needs the tag management", api.ErrDenied, resp.Status)
	}
	return fmt.Errorf("it answered %s", resp.Status)
}
