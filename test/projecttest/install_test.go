package projecttest

import (
	"context"
	"crypto/rand"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/internal/testenv/testbroker"
)

var (
	shellBlock = regexp.MustCompile("(?ms)^```sh\n(.*?)^```")
	// Only those who ask for these may come to require them.
	heavyModules = regexp.MustCompile(`(?i)\S*(pgx|mysql|sqlite|cobra|toxiproxy)\S*`)
	grpcModules  = regexp.MustCompile(`google\.golang\.org/grpc\S*`)
	otelModules  = regexp.MustCompile(`\S*opentelemetry\S*`)
	pinnedCommit = regexp.MustCompile(module + ` v\S+-([0-9a-f]{12})\s`)
)

// The README's commands install the last commit, not the working tree. If another public module does not compile
// here, it uses something newer than the root that it requires: run `make pin`.
func TestEveryPublicModuleInstallsAsTheREADMESays(t *testing.T) {
	urls := []string{"mem://", testbroker.URL(t, testbroker.Rabbit), testbroker.URL(t, testbroker.RocketMQ)}
	// Go finds the pinned commit only on a branch or a tag, and a CI checkout may have neither.
	clone := t.TempDir()
	shell(t, root, `git clone -q --shared . "$CLONE"; git -C "$CLONE" checkout -q -B installed $(git rev-parse HEAD)`, "CLONE="+clone)
	_, section, _ := strings.Cut(files(t, "README.md")["README.md"], "## Installing from a local copy")
	recipes := shellBlock.FindAllStringSubmatch(section, -1)
	require.Len(t, recipes, 2)
	env := []string{"ANYMQ=" + clone, "GOPROXY=" + proxiesWithoutUs(t), "GIT_ALLOW_PROTOCOL=file"}

	for i, source := range []string{"git", "zip"} {
		// install follows the recipe in a new module that holds the given program, with another command for its "go get".
		install := func(t *testing.T, program, command string) (dir string) {
			dir = t.TempDir()
			if program != "" {
				require.NoError(t, os.CopyFS(dir, os.DirFS(filepath.Join("testdata", program))))
			}
			recipe := strings.Replace(recipes[i][1], "go get "+module, command, 1)
			shell(t, dir, "go mod init example.com/program\n"+recipe, append(env, "GOBIN="+dir)...)
			return dir
		}
		t.Run(source+"/anymq", func(t *testing.T) {
			dir := install(t, "service", "go get "+module)
			requirements := shell(t, dir, "go build && go mod graph", env...)
			require.Contains(t, requirements, "amqp091-go")
			assert.Empty(t, heavyModules.FindString(requirements))
			assert.Empty(t, otelModules.FindString(requirements))
			assert.Empty(t, grpcModules.FindString(requirements))
			for _, url := range urls {
				out := shell(t, dir, "exec ./program", "BROKER="+url, "NAMESPACE=install"+rand.Text()[:10])
				assert.Regexp(t, `^\S+ \S+ INFO retrying a message .*\ncharged 250 at attempt 2\n$`, out)
			}
		})
		t.Run(source+"/otelmq", func(t *testing.T) {
			dir := install(t, "traced", "go get "+module+"/otelmq")
			requirements := shell(t, dir, "go build && go mod graph", env...)
			require.Regexp(t, otelModules, requirements)
			assert.Empty(t, heavyModules.FindString(requirements))
			assert.Equal(t, "send orders\n", shell(t, dir, "exec ./program"))
		})
		t.Run(source+"/proxy", func(t *testing.T) {
			dir := install(t, "proxied", "go get "+module+"/rocketmq/proxy")
			requirements := shell(t, dir, "go build && go mod graph", env...)
			require.Regexp(t, grpcModules, requirements)
			assert.Empty(t, heavyModules.FindString(requirements))
			assert.Equal(t, "attached: true\n", shell(t, dir, "exec ./program", "BROKER="+testbroker.URL(t, testbroker.RocketMQProxy)))
		})
		t.Run(source+"/databases", func(t *testing.T) {
			dir := install(t, "stored", "go get "+module+"/postgres "+module+"/sqlite")
			requirements := shell(t, dir, "go build && go mod graph", env...)
			assert.Empty(t, otelModules.FindString(requirements))
			assert.Empty(t, grpcModules.FindString(requirements))
			assert.NotRegexp(t, `/postgres@\S+ modernc|/sqlite@\S+ \S+pgx`, requirements, "one backend requires the other's driver")
			for _, url := range []string{"sqlite:queue.db", testbroker.URL(t, testbroker.Postgres)} {
				assert.Equal(t, "durable: true\n", shell(t, dir, "exec ./program", "BROKER="+url))
			}
		})
		t.Run(source+"/command", func(t *testing.T) {
			dir := install(t, "", "go install "+module+"/cmd/anymq")
			assert.Contains(t, shell(t, dir, "exec ./anymq declare topic orders", "ANYMQ_URL=mem://"), "orders")
		})
	}
}

// A rebase gives a commit a new hash. The old one may linger in this machine's caches, but nobody else can fetch it.
func TestPublicModulesRequireACommitOfThisBranch(t *testing.T) {
	for name, text := range files(t, "go.mod") {
		if pinned := pinnedCommit.FindStringSubmatch(text); pinned != nil {
			out, err := exec.CommandContext(t.Context(), "git", "merge-base", "--is-ancestor", pinned[1], "HEAD").CombinedOutput()
			assert.NoError(t, err, "%s requires a commit that is not in this history; run `make pin`\n%s", name, out)
		}
	}
}

// proxiesWithoutUs returns a GOPROXY that fails the test if our modules are looked for anywhere but in the clone.
func proxiesWithoutUs(t *testing.T) string {
	guard := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path, "/"+module) {
			t.Errorf("go asked a proxy for %s", r.URL.Path)
			w.WriteHeader(http.StatusForbidden)
			return
		}
		w.WriteHeader(http.StatusNotFound) // go then asks the next proxy
	}))
	t.Cleanup(guard.Close)
	return guard.URL + "," + strings.TrimSuffix(strings.TrimSpace(shell(t, root, "go env GOPROXY")), ",direct")
}

func shell(t *testing.T, dir, script string, env ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 8*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, "sh", "-ec", script)
	cmd.Dir, cmd.Env, cmd.WaitDelay = dir, append(os.Environ(), env...), time.Second
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s\n%s", script, out)
	return string(out)
}
