package web_test

import (
	"fmt"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/cmd/anymq/internal/web"
	"github.com/anymq/anymq/internal/testenv/testserver"
)

const letters = "/api/groups/billing/dead-letters"

var (
	changeable = web.Access{AllowChanges: true}
	changes    = []string{letters + "/redrive", letters + "/discard", "/api/groups/billing/dead-letter-head"}
)

type listed struct {
	Listing         string
	Total, Matching int
	Causes          []struct {
		Number, Count int
		Text          string
	}
	Letters []struct {
		ID, Format, Body string
		Size, Shown      int
	}
}

func TestOnlyLoopbackGoesWithoutAToken(t *testing.T) {
	for _, address := range []string{"127.0.0.1:8080", "[::1]:8080", "localhost:8080"} {
		assert.NoError(t, web.Access{}.Check(address))
	}
	for _, address := range []string{":8080", "0.0.0.0:8080", "[::]:8080", "192.0.2.1:8080", "localhost.example:8080"} {
		assert.ErrorContains(t, web.Access{}.Check(address), "needs a token", address)
		assert.NoError(t, web.Access{Token: token}.Check(address))
	}
	assert.ErrorContains(t, web.Access{Token: "short"}.Check(":8080"), "at least 16")
	assert.ErrorContains(t, web.Access{}.Check("8080"), "host:port")
}

func TestAllDataNeedsTheToken(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.failPayments(1)
	s.serve(web.Options{Access: web.Access{Token: token, AllowChanges: true}})
	for _, path := range []string{"/metrics", "/keda/billing", "/api/state", "/api/groups/billing", letters} {
		assert.Equal(t, http.StatusUnauthorized, s.status("GET", path, ""), path)
		assert.Equal(t, http.StatusUnauthorized, s.status("GET", path, "", "Authorization", "Bearer "+token+"x"), path)
		assert.Equal(t, http.StatusOK, s.status("GET", path, "", "Authorization", "Bearer "+token), path)
	}
	for _, path := range append(changes, "/api/groups/billing/peek") {
		assert.Equal(t, http.StatusUnauthorized, s.status("POST", path, "{}"), path)
	}
	assert.Equal(t, http.StatusOK, s.status("GET", "/", ""))
}

func TestOtherNamesAndSitesAreRefused(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.failPayments(1)
	s.serve(web.Options{Access: web.Access{Hosts: []string{"MQ.example"}, AllowChanges: true}})
	for host, want := range map[string]int{"localhost:1": 200, "[::1]:1": 200, "mq.example:443": 200, "other.example": 421, "localhost.example": 421} {
		assert.Equal(t, want, s.status("GET", "/api/state", "", "Host", host), host)
	}
	discard := fmt.Sprintf(`{"listing": %q, "count": 1}`, get[listed](s, letters).Listing)
	assert.Equal(t, http.StatusForbidden, s.status("POST", letters+"/discard", discard, "Origin", "http://other.example"))
	assert.Equal(t, http.StatusForbidden, s.status("POST", letters+"/discard", discard, "Origin", "null"))
	assert.Equal(t, http.StatusForbidden, s.status("GET", letters, "", "Sec-Fetch-Site", "cross-site"))
	assert.EqualValues(t, 1, s.figures("billing").DeadLetters.Value)
	assert.Equal(t, http.StatusOK, s.status("POST", letters+"/discard", discard, "Origin", s.url))
}

func TestItIsReadOnlyByDefault(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.failPayments(1)
	s.serve(web.Options{})
	for _, path := range changes {
		status, text := s.request("POST", path, fmt.Sprintf(`{"listing": %q, "count": 1}`, get[listed](s, letters).Listing))
		assert.Equal(t, http.StatusForbidden, status)
		assert.Contains(t, text, "--allow-changes")
	}
	assert.EqualValues(t, 1, s.figures("billing").DeadLetters.Value)
}

func TestAChangeTakesJustWhatWasShown(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.failPayments(8)
	s.serve(web.Options{Access: changeable})
	shown := get[listed](s, letters)
	require.Len(t, shown.Causes, 2)
	assert.Equal(t, "charging order …: the gateway answered 503", shown.Causes[0].Text)
	otherCause := fmt.Sprintf("%s?listing=%s&cause=%d&search=declined", letters, shown.Listing, shown.Causes[0].Number)
	assert.Equal(t, 2, get[listed](s, otherCause).Matching, "a search lifts a cause that it rules out")
	s.send(1, func(int) api.Message {
		return api.Message{Topic: "payments", ID: "late", Headers: map[string]string{"cause": "charging order 1: the gateway answered 503"}}
	})
	s.bury("billing", 1)

	redrive := func(listing string, count int) (int, string) {
		return s.request("POST", letters+"/redrive", fmt.Sprintf(`{"listing": %q, "cause": %d, "count": %d}`, listing, shown.Causes[0].Number, count))
	}
	status, _ := redrive(shown.Listing, 7)
	assert.Equal(t, http.StatusConflict, status, "another count")
	status, _ = redrive("other", 6)
	assert.Equal(t, http.StatusConflict, status, "another listing")
	assert.Equal(t, http.StatusBadRequest, s.status("POST", letters+"/redrive", `{"couse": 1}`))
	_, text := redrive(shown.Listing, 6)
	assert.JSONEq(t, `{"count": 6}`, text)
	status, _ = redrive(shown.Listing, 6)
	assert.Equal(t, http.StatusConflict, status, "a repeat")
	assert.EqualValues(t, 6, s.figures("billing").Backlog.Value)
	left := get[listed](s, letters)
	assert.Equal(t, 3, left.Total)
	assert.Equal(t, "late", left.Letters[0].ID)
}

func TestLargeAndBinaryBodiesAreCutAndMarked(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.declare(api.Group{Name: "billing"}, "payments")
	bodies := [][]byte{{0xff, 'A'}, fmt.Appendf(nil, "%*s€", 64<<10-1, "")}
	s.send(2, func(i int) api.Message { return api.Message{Topic: "payments", Key: "k", Body: bodies[i]} })
	s.bury("billing", 2)
	s.serve(web.Options{})
	got := get[listed](s, letters).Letters
	assert.Equal(t, []any{"text", 64<<10 + 2, 64<<10 - 1}, []any{got[0].Format, got[0].Size, got[0].Shown})
	assert.Equal(t, "binary", got[1].Format)
	assert.Contains(t, got[1].Body, "ff 41")
}

func TestViewersAddNoLoadOnTheBroker(t *testing.T) {
	t.Parallel()
	groups, dead := 20, 400
	if testserver.Slow() {
		groups, dead = 200, 20_000
	}
	s := newSite(t)
	s.failPayments(dead)
	for i := range groups - 1 {
		s.declare(api.Group{Name: fmt.Sprint("a", i)}, "other")
	}
	s.serve(web.Options{})
	before := s.broker.calls.Load()
	var viewers sync.WaitGroup
	for range 5 {
		viewers.Go(func() {
			state := get[struct{ Groups []struct{ Group string } }](s, "/api/state")
			assert.Len(t, state.Groups, groups)
			assert.Equal(t, "billing", state.Groups[0].Group, "the worst is first")
			assert.Equal(t, http.StatusOK, s.status("GET", "/metrics", ""))
			assert.Equal(t, http.StatusOK, s.status("GET", "/keda/billing", ""))
			assert.Equal(t, http.StatusNotFound, s.status("GET", "/keda/absent", ""))
			found := get[listed](s, letters+"?offset=25&search=DECLINED&listing="+get[listed](s, letters).Listing)
			assert.Equal(t, dead/4, found.Matching)
			assert.Equal(t, fmt.Sprint("pay-", 1000+dead-1-4*25), found.Letters[0].ID)
		})
	}
	viewers.Wait()
	assert.Equal(t, before, s.broker.calls.Load())
	assert.EqualValues(t, 1, s.broker.listings.Load())
}

func TestKEDAGetsTheLoadAndNeverAFalseZero(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.declare(api.Group{Name: "g"}, "t")
	s.send(5, func(int) api.Message { return api.Message{Topic: "t"} })
	consumer, err := s.Simple(t.Context(), api.SimpleOptions{Group: "g"})
	require.NoError(t, err)
	_, err = consumer.Receive(t.Context(), 2, time.Hour)
	require.NoError(t, err)
	s.serve(web.Options{Interval: 20 * time.Millisecond})
	type figures struct{ Backlog, Load int }
	assert.Equal(t, figures{3, 5}, get[figures](s, "/keda/g"))

	s.broker.away.Store(true)
	text := s.await("/metrics", `messaging_anymq_state="disconnected"} 1`)
	assert.Contains(t, text, `messaging_anymq_group_up{messaging_anymq_namespace="shop",messaging_consumer_group_name="g"} 0`)
	assert.NotContains(t, text, "messaging_anymq_group_backlog")
	assert.Equal(t, http.StatusServiceUnavailable, s.status("GET", "/keda/g", ""))
	s.broker.away.Store(false)
	s.await("/keda/g", `"load":5`)
}
