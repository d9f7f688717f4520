package rabbit

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/internal/testenv/testbroker"
	"github.com/anymq/anymq/internal/testenv/testserver"
)

// withManagement returns the options of a broker that has the management API, and its address.
func withManagement(t *testing.T) (*testbroker.Options, string) {
	ports, err := testserver.ReservePorts()
	require.NoError(t, err)
	t.Cleanup(ports.Release)
	port := ports.Take(1)
	return &testbroker.Options{
		Plugins:  []string{"rabbitmq_management"},
		Settings: map[string]string{"management.tcp.ip": "127.0.0.1", "management.tcp.port": fmt.Sprint(port)},
	}, "http://" + testserver.Loopback(port)
}

// testDoctor expects the doctor to fail under a policy, both by trying it and by reading it.
func (p private) testDoctor(management, policy, tried, read string) func(*testing.T) {
	return func(t *testing.T) {
		r := p.underPolicy(t, "group", policy)
		client, err := anymq.Open(r.ctx, p.URL()+"?namespace="+r.cfg.Namespace+"&management="+management, nil)
		require.NoError(t, err)
		defer client.Close(r.ctx)
		failed := map[string]string{}
		for f, err := range client.Doctor(t.Context(), &anymq.DoctorOptions{Backlog: 50, Hold: 3 * time.Second}) {
			require.NoError(t, err)
			if f.Verdict == api.VerdictFailed {
				failed[f.Check] = f.Detail
			} else {
				assert.NotEqual(t, "policies", f.Check, f.Detail)
			}
		}
		assert.Regexp(t, tried, failed["backlog"])
		assert.Contains(t, failed["policies"], fmt.Sprintf("the policy %q sets %s", r.cfg.Namespace, read))
	}
}
