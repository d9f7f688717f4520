package testbroker

import (
	"context"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

const (
	rocketMQStandardPort = 9876
	// rocketMQEngineVariable, set to kv, chooses the RocksDB engine for POP.
	rocketMQEngineVariable = "ANYMQ_TEST_ROCKETMQ_ENGINE"
)

// administrator is the user of [Options.ACL]. Before 5.3 a user's name needs more than six characters.
var administrator = url.UserPassword("administrator", "test-only-secret")

// configureRocketMQ lays out the name servers and brokers, and writes their settings.
func (b *Broker) configureRocketMQ(ctx context.Context, opts Options) error {
	classPath, err := installRocketMQ(ctx)
	if err != nil {
		return err
	}
	b.scheme = "rocketmq"
	if opts.ACL {
		b.user = administrator
	}
	java := slices.Concat([]string{"java", "-cp", classPath}, b.javaFlags(opts))
	newNode := func(name string, port int, main ...string) *Node {
		dir := filepath.Join(b.dir, name)
		command := slices.Concat(java, homeFlags(dir), main, []string{"-c", "node.properties"})
		return &Node{name: name, port: port, dir: dir, command: command, readyLine: "boot success", usable: b.routesKnown}
	}

	nameServers, brokers, controllerPort := 1, 1, 0
	files, brokerMain := map[string]string{}, "org.apache.rocketmq.broker.BrokerStartup"
	switch {
	case opts.Replicated:
		brokers, controllerPort = 2, b.ports.Take(1)
		files["LoopbackBroker.java"], brokerMain = loopbackBrokerSource, filepath.Join(b.dir, "LoopbackBroker.java")
	case opts.Cluster:
		nameServers, brokers = 2, 2
	}
	for i := range nameServers {
		port := b.ports.Take(1)
		if opts.StandardPort && i == 0 {
			port = rocketMQStandardPort
		}
		n := newNode(fmt.Sprint("ns", i), port, "-Xmx128m", "org.apache.rocketmq.namesrv.NamesrvStartup")
		settings := listenSettings(n)
		if opts.Replicated {
			maps.Copy(settings, controllerSettings(n, controllerPort))
		}
		b.nameServers, files[n.name+"/node.properties"] = append(b.nameServers, n), formatSettings(settings)
	}
	for i := range brokers {
		// A broker also listens on its port minus two, and a replicated one on its port minus one.
		n := newNode(fmt.Sprint("b", i), b.ports.Take(3), "-Xms256m", "-Xmx1g", "-XX:MaxDirectMemorySize=512m", brokerMain)
		settings := b.brokerSettings(n)
		if opts.Replicated {
			maps.Copy(settings, replicaSettings(n, controllerPort))
		}
		b.nodes = append(b.nodes, n)
		files[n.name+"/node.properties"] = formatSettings(listenSettings(n), settings, engineSettings(), b.aclSettings(), opts.Settings)
		if user, password := b.Credentials(); user != "" && PlainACL() {
			files[n.name+"/conf/plain_acl.yml"] = fmt.Sprintf("accounts: [{accessKey: %q, secretKey: %q, admin: true}]\n", user, password)
		}
	}
	b.registries, b.entries = b.nameServers, b.nameServers
	return writeFiles(b.dir, files)
}

// homeFlags keep a node in its folder. RocketMQ keeps its logs and some of its state under user.home, and RocksDB
// unpacks itself in tmpdir.
func homeFlags(dir string) []string {
	return []string{"-Duser.home=" + dir, "-Drocketmq.home.dir=" + dir, "-Djava.io.tmpdir=" + dir}
}

func (b *Broker) javaFlags(opts Options) []string {
	flags := []string{"-XX:+UseSerialGC", "-XX:-UsePerfData", "-Djava.net.preferIPv4Stack=true"}
	if RocketMQBefore("5.3") {
		flags = append(flags, "--add-exports=java.base/sun.nio.ch=ALL-UNNAMED") // or it cannot unmap a file
	}
	if opts.Replicated {
		flags = append(flags, "--add-opens=java.base/java.lang=ALL-UNNAMED") // for the controller's serializer
	}
	if opts.Frugal {
		flags = append(flags, "-XX:TieredStopAtLevel=1")
	}
	if opts.TLS {
		flags = append(flags,
			"-Dtls.test.mode.enable=false",
			"-Dtls.server.mode=enforcing",
			"-Dtls.server.certPath="+b.certs.serverCert,
			"-Dtls.server.keyPath="+b.certs.serverKey,
			// A broker is itself a client, of the name servers.
			"-Dtls.enable=true",
			"-Dtls.client.authServer=true",
			"-Dtls.client.trustCertPath="+b.certs.CA,
			"-Dtls.client.certPath="+b.certs.ClientCert,
			"-Dtls.client.keyPath="+b.certs.ClientKey)
	}
	if opts.ClientCerts {
		flags = append(flags,
			"-Dtls.server.need.client.auth=require",
			"-Dtls.server.authClient=true",
			"-Dtls.server.trustCertPath="+b.certs.CA)
	}
	return flags
}

func listenSettings(n *Node) map[string]string {
	return map[string]string{"bindAddress": "127.0.0.1", "listenPort": strconv.Itoa(n.port)}
}

func (b *Broker) brokerSettings(n *Node) map[string]string {
	return map[string]string{
		"brokerClusterName": testCluster,
		"brokerName":        n.name,
		"brokerIP1":         "127.0.0.1",
		"brokerIP2":         "127.0.0.1",
		"namesrvAddr":       strings.Join(addrs(b.nameServers), ";"),
		"storePathRootDir":  filepath.Join(n.dir, "store"),
		// As in production. Creating topics on a send would hide a missing declaration.
		"autoCreateTopicEnable": "false",
		// The default files take gigabytes.
		"mappedFileSizeCommitLog":    "67108864",
		"mappedFileSizeConsumeQueue": "600000",
		"mappedFileSizeTimerLog":     "10485760",
		"maxHashSlotNum":             "100000",
		"maxIndexNum":                "400000",
	}
}

// KVEngine reports whether RocketMQ keeps its POP leases in RocksDB.
func KVEngine() bool { return os.Getenv(rocketMQEngineVariable) == "kv" }

func engineSettings() map[string]string {
	if !KVEngine() {
		return nil
	}
	return map[string]string{"popConsumerKVServiceInit": "true", "popConsumerKVServiceEnable": "true"}
}

func (b *Broker) aclSettings() map[string]string {
	user, password := b.Credentials()
	if user == "" {
		return nil
	}
	if PlainACL() {
		return map[string]string{"aclEnable": "true"}
	}
	const auth = "org.apache.rocketmq.auth."
	return map[string]string{
		"authenticationEnabled":                "true",
		"authenticationMetadataProvider":       auth + "authentication.provider.LocalAuthenticationMetadataProvider",
		"authorizationEnabled":                 "true",
		"authorizationMetadataProvider":        auth + "authorization.provider.LocalAuthorizationMetadataProvider",
		"initAuthenticationUser":               fmt.Sprintf(`{"username":%q,"password":%q}`, user, password),
		"innerClientAuthenticationCredentials": fmt.Sprintf(`{"accessKey":%q,"secretKey":%q}`, user, password),
	}
}
