package web_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/cmd/anymq/internal/web"
	"github.com/anymq/anymq/internal/testenv/testbrowser"
)

// markup would change the page's title if it were ever taken for HTML.
const markup = `<img src="icon.svg" onload="document.title='markup ran'"><b>bold</b>`

// fits checks that the open page needs no sideways scrolling, wide and narrow. With
// ANYMQ_TEST_SCREENSHOTS set to a folder, it also puts pictures there.
func fits(t *testing.T, page *testbrowser.Page, name string) {
	t.Helper()
	for _, size := range []struct {
		name          string
		width, height int
	}{{"narrow", 390, 1100}, {"wide", 1280, 860}} {
		page.Resize(size.width, size.height, size.name == "narrow")
		// The topology is drawn anew a moment later, and a click aimed before that would miss.
		page.AwaitTrue(fmt.Sprint("innerWidth === ", size.width,
			" && [...document.querySelectorAll('svg.topology')].every((s) => Number(s.getAttribute('width')) === s.parentNode.clientWidth)"))
		page.AwaitTrue("document.documentElement.scrollWidth <= innerWidth && [...document.querySelectorAll('.card')].every((c) => c.scrollWidth <= c.clientWidth)")
		if dir := os.Getenv("ANYMQ_TEST_SCREENSHOTS"); dir != "" {
			page.Screenshot(filepath.Join(dir, name+"-"+size.name+".png"))
		}
	}
}

func TestThePageInABrowser(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.declare(api.Group{Name: "analytics", Pull: true}, "orders")
	s.declare(api.Group{Name: "shipping"}, "orders", "paid")
	s.failPayments(40)
	s.send(1, func(int) api.Message {
		return api.Message{Topic: "payments", ID: "markup", Key: markup, Headers: map[string]string{"cause": markup}, Body: []byte(markup + "\u202e")}
	})
	s.bury("billing", 1)
	s.blockLedger()
	s.serve(web.Options{Access: web.Access{Token: token, AllowChanges: true}, Interval: 500 * time.Millisecond})
	page := testbrowser.Start(t)
	page.Resize(1280, 860, false)

	page.Open(s.url)
	page.Type("#token", "not-the-token")
	page.Click("button", "Sign in")
	page.Await(".failure", "not the token")
	page.Type("#token", token)
	page.Click("button", "Sign in")

	// The overview has the worst first, and follows the broker.
	const names = "[...document.querySelectorAll('a.name')].map((a) => a.textContent).join()"
	page.AwaitTrue(names + " === 'ledger,billing,analytics,shipping'")
	s.send(1200, func(int) api.Message { return api.Message{Topic: "orders", Tag: "paid"} })
	page.Await("tr:first-child", "no member")
	page.Await("td[data-label=Backlog]", "1,200")
	fits(t, page, "overview")
	page.Type(".search", "ENTR")
	page.AwaitTrue(names + " === 'ledger'")

	page.Click("#nav a", "Topology")
	page.Await(".link text", "paid")
	assert.Equal(t, "4", page.Eval("document.querySelectorAll('.link path').length"))
	fits(t, page, "topology")

	// A blocked head is shown, peeked at and dead-lettered.
	page.Click(".topology a", "ledger")
	page.Await("td", "ledger-writer")
	page.Await(".blocked", `amount "ten" is not a number`)
	page.Click("button", "Peek")
	page.Await("summary", "entry-3")
	fits(t, page, "group")
	page.Click("button", "Dead-letter the head")
	page.Click("dialog button", "Dead-letter")
	page.Await(".toast", "Dead-lettered entry-0")
	page.AwaitTrue("!document.querySelector('.blocked')")
	assert.EqualValues(t, 1, s.figures("ledger").DeadLetters.Value)

	// Dead letters are grouped by cause, and what a message holds stays text.
	page.Click("#nav a", "Dead letters")
	page.Click("a.name", "billing")
	page.Await("button.cause", "charging order …: the gateway answered 50330")
	page.Click("summary", "markup")
	page.Await("pre.body", markup+`\u202e`)
	assert.Equal(t, "0", page.Eval("document.querySelectorAll('main img, main b').length"))
	assert.Equal(t, "billing · anymq", page.Eval("document.title"))
	page.Click("button", "Older")
	page.Await(".pager", "26–41 of 41")
	page.Click("button.cause", "card declined")
	page.Await("h2", "10 dead letters")
	page.Click("summary", "pay-1039")
	page.Await("pre.body", "{\n  \"order\": 1039,\n  \"cents\": 12345678901234567890,\n")
	fits(t, page, "dead-letters")

	// A change shows its count and asks, and the broker is read again only after one.
	page.Click("button", "Discard 10")
	page.Await("dialog", "Discard 10 dead letters of billing?")
	fits(t, page, "question")
	page.Click("dialog button", "Cancel")
	page.Type(".search", "customer-3")
	page.Await("h2", "2 dead letters")
	assert.EqualValues(t, 41, s.figures("billing").DeadLetters.Value)
	assert.EqualValues(t, 1, s.broker.listings.Load())
	page.Click("button", "Redrive 2")
	page.Click("dialog button", "Redrive 2")
	page.Await(".toast", "Redrove 2 dead letters")
	page.Await("h2", "4 dead letters")
	page.Click("summary", "pay-1038")
	page.Click("details button", "Discard")
	page.Click("dialog button", "Discard 1")
	page.Await("h2", "3 dead letters")
	assert.EqualValues(t, 38, s.figures("billing").DeadLetters.Value)
	assert.EqualValues(t, 2, s.figures("billing").Backlog.Value)

	page.Click("#nav a", "Groups")
	s.broker.away.Store(true)
	page.Await(".banner", "The broker has been away")
	fits(t, page, "outage")
	s.broker.away.Store(false)
	page.AwaitTrue("!document.querySelector('.banner, .stale')")

	readOnly := newSite(t)
	readOnly.failPayments(1)
	readOnly.serve(web.Options{})
	page.Open(readOnly.url + "/#/groups/billing/dead-letters")
	page.Await("button:disabled", "Redrive 1")
	assert.Empty(t, page.Faults)
}
