package testbroker

import (
	"cmp"
	"context"
	_ "embed"
	"os"
	"path/filepath"

	"github.com/anymq/anymq/internal/testserver"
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
)

// installRocketMQ returns the class path of the name server and the broker.
func installRocketMQ(ctx context.Context) (string, error) {
	version := cmp.Or(os.Getenv(rocketMQVersionVariable), defaultRocketMQVersion)
	dir, err := testserver.InstallOnce(ctx, "rocketmq-"+version, func(dir string) error {
		err := writeFiles(dir, map[string]string{
			"pom.xml":            rocketMQPom,
			"NoReplication.java": noReplicationSource,
			// RocketMQ's own loader reads "service", not Java's "services".
			"ext/META-INF/service/org.apache.rocketmq.store.ha.HAService": "NoReplication\n",
		})
		if err != nil {
			return err
		}
		return testserver.RunIn(ctx, dir,
			[]string{"mvn", "--batch-mode", "--quiet", "dependency:copy-dependencies",
				"-Drocketmq.version=" + version, "-DincludeScope=runtime", "-DoutputDirectory=lib"},
			[]string{"javac", "-proc:none", "-cp", "lib/*", "-d", "ext", "NoReplication.java"})
	})
	return filepath.Join(dir, "ext") + string(os.PathListSeparator) + filepath.Join(dir, "lib", "*"), err
}
