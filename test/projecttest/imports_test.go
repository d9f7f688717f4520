package projecttest

import (
	"go/parser"
	"go/token"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A part is a set of packages. Each may import the packages in lower layers of its part, and those that the part uses.
type part struct {
	uses string
	// under is the folder that the names in layers are relative to.
	under string
	// layers are listed from the lowest. Each holds the names of packages, which do not import one another.
	layers []string
}

const forBackends = "api driver internal/kit"

var forProxy = strings.ReplaceAll(" deadletter format keycache parallel pause pull records remoting stats topology transport", " ", " rocketmq/internal/")

// parts must list every package but the test tools and examples. The root package is ".".
var parts = []part{
	{layers: []string{"api", "driver", "internal/kit", "internal/kit/sqlbroker/sqldb", "internal/kit/sqlbroker"}},
	{uses: forBackends, under: "internal", layers: []string{
		"batchcall callinfo check jsonline monitor plan",
		"config move produce pull settle",
		"doctor half request simple",
		"txn",
		"push",
		"..",
	}},
	{uses: forBackends, layers: []string{"memory"}},
	{uses: forBackends + " internal/kit/sqlbroker internal/kit/sqlbroker/sqldb", layers: []string{"sqlite"}},
	{uses: forBackends + " internal/kit/sqlbroker internal/kit/sqlbroker/sqldb", under: "postgres/internal", layers: []string{"pgurl pool", "database", "examine", ".."}},
	{uses: forBackends, under: "rabbit/internal", layers: []string{
		"format ledger management",
		"link",
		"publish stream",
		"ownership retry roster",
		"lease topology",
		"consume deadletter delay ordered peek pull",
		"examine move stats",
		"..",
	}},
	{uses: forBackends, under: "rocketmq/internal", layers: []string{
		"keycache parallel transport",
		"format pause",
		"records",
		"topology",
		"publish pull",
		"deadletter half pop",
		"examine stats",
		"remoting", // so that only the wiring knows the wire
		".. transport/fake",
		"topology/topologytest",
	}},
	{uses: forBackends + " . memory sqlmq", layers: []string{"memory/memtest"}},
	{uses: forBackends + " .", layers: []string{"conformance/faultlink", "conformance"}},
	{uses: forBackends + " internal/batchcall internal/callinfo internal/check internal/produce internal/txn", layers: []string{"sqlmq"}},
	// These are modules of their own. A user may build the first two against a later root, so what they use of internal
	// must keep its signatures.
	{uses: forBackends + forProxy, under: "rocketmq/proxy/internal", layers: []string{"pb", "rpc wire", "catalog", "receive send", "half", ".."}},
	{uses: "api driver . internal/batchcall internal/check internal/monitor sqlmq", layers: []string{"otelmq"}},
	{uses: "api driver . internal/check internal/jsonline internal/monitor memory postgres rabbit rocketmq rocketmq/proxy sqlite sqlmq", under: "cmd/anymq", layers: []string{
		"internal/render internal/selection", "internal/summary", "internal/web", "internal/cli", ".",
	}},
}

// allowedImports returns what each package in parts may import of ours.
func allowedImports() map[string][]string {
	allowed := map[string][]string{}
	for _, p := range parts {
		below := strings.Fields(p.uses)
		for _, layer := range p.layers {
			mayImport := slices.Clone(below)
			for name := range strings.FieldsSeq(layer) {
				pkg := path.Join(p.under, name)
				allowed[pkg], below = mayImport, append(below, pkg)
			}
		}
	}
	return allowed
}

func TestImportsPointOneWay(t *testing.T) {
	allowed, found := allowedImports(), map[string]bool{}
	for name, text := range files(t, ".go") {
		if !isProduct(name) {
			continue
		}
		pkg := path.Dir(name)
		found[pkg] = true
		file, err := parser.ParseFile(token.NewFileSet(), name, text, parser.ImportsOnly)
		require.NoError(t, err)
		for _, spec := range file.Imports {
			imported, _ := strconv.Unquote(spec.Path.Value) // the parser has accepted it
			if inside, ours := strings.CutPrefix(imported, module); ours {
				assert.True(t, slices.Contains(allowed[pkg], path.Clean("."+inside)), "%s may not import %s", name, imported)
			} else if host, _, _ := strings.Cut(imported, "/"); pkg == "api" {
				assert.NotContains(t, host, ".", "%s may import only the standard library", name)
			}
		}
	}
	for pkg := range found {
		_, listed := allowed[pkg]
		assert.True(t, listed, "give %s its layer in the table of parts", pkg)
	}
	for pkg := range allowed {
		assert.True(t, found[pkg], "the table of parts lists %s, which does not exist", pkg)
	}
}
