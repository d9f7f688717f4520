package testbroker

import (
	"cmp"
	"context"
	_ "embed"
	"go/version"
	"os"
	"path/filepath"

	"github.com/anymq/anymq/internal/testenv/testserver"
)

const (
	rocketMQVersionVariable = "ANYMQ_TEST_ROCKETMQ_VERSION"
	defaultRocketMQVersion  = "5.5.0"
)

var (
	//go:embed rocketmq/pom.xml
	rocketMQPom string
	//go:embed rocketmq/NoReplication.java
	noReplicationSource string
	//go:embed rocketmq/TransactionalOpBatchService.java
	opBatchSource string
)

func rocketMQVersion() string {
	return cmp.Or(os.Getenv(rocketMQVersionVariable), defaultRocketMQVersion)
}

// RocketMQBefore reports whether the RocketMQ that tests start is older than a release, such as "5.5".
func RocketMQBefore(release string) bool {
	return version.Compare("go"+rocketMQVersion(), "go"+release) < 0
}

// PlainACL reports whether RocketMQ is older than 5.3, and so reads its users from
// a file and has no requests for policies.
func PlainACL() bool { return RocketMQBefore("5.3") }

// installRocketMQ returns the class path of the name server and the broker.
func installRocketMQ(ctx context.Context) (string, error) {
	release := rocketMQVersion()
	dir, err := testserver.InstallOnce(ctx, "rocketmq-broker-"+release, func(dir string) error {
		err := writeFiles(dir, map[string]string{
			"pom.xml":                          rocketMQPom,
			"NoReplication.java":               noReplicationSource,
			"TransactionalOpBatchService.java": opBatchSource,
			// RocketMQ's own loader reads "service", not Java's "services".
			"ext/META-INF/service/org.apache.rocketmq.store.ha.HAService": "NoReplication\n",
		})
		if err != nil {
			return err
		}
		return testserver.RunIn(ctx, dir, mavenCopy(release),
			[]string{"javac", "-proc:none", "-cp", "lib/*", "-d", "ext", "NoReplication.java", "TransactionalOpBatchService.java"})
	})
	return filepath.Join(dir, "ext") + string(os.PathListSeparator) + filepath.Join(dir, "lib", "*"), err
}

// mavenCopy returns the command that copies the jars which pom.xml names into the folder lib.
func mavenCopy(release string) []string {
	return []string{"mvn", "--batch-mode", "--quiet", "dependency:copy-dependencies",
		"-Drocketmq.version=" + release, "-DincludeScope=runtime", "-DoutputDirectory=lib"}
}
