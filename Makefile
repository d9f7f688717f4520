# Tools and brokers are installed once, in the folder that Go calls os.UserCacheDir.
ifeq ($(shell uname),Darwin)
CACHE := $(HOME)/Library/Caches/anymq
else
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/anymq
endif

LINT_VERSION := 2.12.2
LINT := $(CACHE)/golangci-lint-$(LINT_VERSION)/bin/golangci-lint

MODULE := github.com/anymq/anymq
# The folders of the other modules. Users install the public ones, so those may have no replace line.
PUBLIC := otelmq postgres rocketmq/proxy sqlite cmd/anymq
PRIVATE := test examples

# Packages start in the order given, so the long ones come first. "work" is every package of every module in go.work.
LONG := ./conformance ./rabbit/... ./rocketmq/... ./test/systemtest ./test/proxytest ./test/chaos/... ./test/releasetest \
	./test/projecttest ./postgres/... ./sqlite/... ./test/sqltest ./test/movetest ./cmd/anymq/... ./examples/...
# For a part of the tests: make test-go PKG=./rabbit/... TESTFLAGS='-run Reconnect -v'
PKG ?= $(LONG) work
TESTFLAGS ?=
SKIP :=
# The limit for each package.
TIMEOUT ?= 20m

# The race detector leaves out SQLite's translated C, which it makes many times slower. The driver above that must stay in:
# it holds copies of generic code such as sync.Map's, which the linker may use for everyone, and false races would follow.
UNCHECKED := $(patsubst %,-gcflags='modernc.org/%=-dwarf=false -race=false',libc sqlite/lib)

BROKERS := go run ./internal/testenv/testbroker/cmd/brokers

.PHONY: test build lint test-go matrix chaos bench brokers tidy pin zip
.NOTPARALLEL:
# A nested make would otherwise pass on its -w, and the install test reads what "make zip" prints.
MAKEFLAGS += --no-print-directory

# Tests spend much of their time waiting on brokers, so the other checks run beside them, on what they leave of the processors.
test:
	@nice -n 19 $(MAKE) build lint & checks=$$!; $(MAKE) test-go; tests=$$?; wait $$checks && exit $$tests

# Compiling and linting are quicker with no debug tables, and with fewer collections.
build lint test-go: export GOFLAGS := $(shell go env GOFLAGS) -gcflags=all=-dwarf=false
build lint test-go: export GOGC := 400

build:
	go build work
	go vet work
	go vet -C peers ./...

# The linter's cache is keyed by content but holds paths, so one shared between checkouts reports another's files.
# The workspace would hide a requirement that the root's go.mod lacks, hence the check with tidy.
lint: export GOLANGCI_LINT_CACHE := $(CURDIR)/.lintcache
lint: $(LINT)
	go mod tidy -diff
	$(LINT) run ./... $(patsubst %,./%/...,$(PUBLIC) $(PRIVATE))
	cd peers && $(LINT) run ./...

# The test cache cannot see a broker, hence -count=1. Tests mostly wait on brokers, so more run at once than two
# cores would allow by default; packages stay at two, because each may start brokers of its own.
# Vet has a target of its own, and the tests themselves collect as any program does.
test-go:
	ANYMQ_TEST_START_BROKERS=1 $(BROKERS) -frugal -- \
		go test -race $(UNCHECKED) \
		-exec 'env -u GOGC' -vet=off -count=1 -p 2 -parallel 8 -timeout $(TIMEOUT) -skip '$(value SKIP)' $(TESTFLAGS) $(PKG)

# The other supported brokers. The first part runs every test, and the others only the tests that their brokers can affect.
MATRIX := matrix-kv matrix-debian matrix-5.2.0 matrix-5.1.4
ON_ROCKETMQ := ./conformance ./rocketmq/... ./test/systemtest ./test/chaos/... ./test/movetest \
	./cmd/anymq/... ./examples/... ./test/interop ./test/oteltest ./internal/testenv/...
# $(call named,NAMES) matches the tests whose names start with one of the names, and then the subtests that have one.
named = ^Test($(1))|/(?i)^($(1))$$
ONLY_IN_FIRST := Memory|PartialBackends|BrokenDrivers|PostgreSQL|SQLite|AHundredThousand

.PHONY: $(MATRIX)
matrix: $(MATRIX)

# Each part starts brokers of its own, whatever URLs are set.
$(MATRIX): export ANYMQ_TEST_RABBIT_URL :=
$(MATRIX): export ANYMQ_TEST_ROCKETMQ_URL :=
$(MATRIX): export ANYMQ_TEST_ROCKETMQ_PROXY_URL :=
$(MATRIX): export ANYMQ_TEST_POSTGRES_URL :=
$(MATRIX): export ANYMQ_TEST_SLOW := 1
$(MATRIX): export ANYMQ_TEST_STOCK := 1

matrix-kv:
	ANYMQ_TEST_ROCKETMQ_ENGINE=kv $(MAKE) test-go TIMEOUT=60m

matrix-debian:
	ANYMQ_TEST_RABBIT_VERSION=debian ANYMQ_TEST_ROCKETMQ_VERSION=5.3.3 \
		$(MAKE) test-go PKG='./rabbit/... $(ON_ROCKETMQ) ./test/releasetest ./test/pikatest' SKIP='$(call named,$(ONLY_IN_FIRST))'

# These leave out the tests against the last release, which could not declare a topic on 5.1.4.
matrix-5.2.0 matrix-5.1.4: matrix-%:
	ANYMQ_TEST_ROCKETMQ_VERSION=$* $(MAKE) test-go PKG='$(ON_ROCKETMQ)' SKIP='$(call named,RabbitMQ|$(ONLY_IN_FIRST))'

# Random faults on private brokers. SHORT=1 is the small run that test-go includes; ARGS=-h lists the other choices.
chaos:
	@go run ./test/chaos/cmd/chaos $(if $(filter-out 0,$(SHORT)),-short) $(if $(SEED),-seed $(SEED)) $(ARGS)

# ARGS=-h lists the flags.
bench:
	@$(BROKERS) -- go run -C peers . $(ARGS)

brokers:
	@$(BROKERS)

# "go mod tidy" ignores go.work, and fetches the version of the root that a public module requires. It gets it from this clone.
tidy: export GIT_CONFIG_COUNT := 1
tidy: export GIT_CONFIG_KEY_0 := url.file://$(CURDIR).insteadOf
tidy: export GIT_CONFIG_VALUE_0 := https://$(MODULE)
tidy: export GOPRIVATE := $(MODULE)
tidy:
	for dir in . $(PUBLIC) $(PRIVATE) peers; do go mod tidy -C $$dir || exit; done

# $(call require-ours,FILE,VERSION) makes a go.mod file require that version of each module of ours that it requires.
require-ours = go mod edit -fmt $$(sed -n 's|.*\($(MODULE)[^ ]*\) v.*|-require=\1|p' $(1) | sed "s/$$/@$(2)/") $(1) || exit

# Makes the public modules require our others as of the last commit. Tidy turns the hash into a version.
pin:
	head=$$(git rev-parse HEAD); for dir in $(PUBLIC); do $(call require-ours,$$dir/go.mod,$$head); done
	$(MAKE) tidy

# Writes the root and the public modules, as of the last commit, into a folder that works as a module proxy. Go caches a
# version for good, so each commit gets its own, and the public modules require our others at that same version.
zip: ZIP_VERSION = v0.0.0-g$(shell git rev-parse --short=12 HEAD)
zip:
	@set -e; for dir in '' $(PUBLIC); do \
		module=$(MODULE)$${dir:+/$$dir}; at=dist/$$module/@v; \
		mkdir -p $$at; \
		git show HEAD:$${dir:+$$dir/}go.mod > $$at/go.mod; \
		$(call require-ours,$$at/go.mod,$(ZIP_VERSION)); \
		git archive --prefix=$$module@$(ZIP_VERSION)/ --add-file=$$at/go.mod --add-file=LICENSE -o $$at/$(ZIP_VERSION).zip \
			HEAD:$$dir -- . $(patsubst %,':!%',go.mod LICENSE $(PUBLIC) $(PRIVATE) peers); \
		mv $$at/go.mod $$at/$(ZIP_VERSION).mod; \
		echo '{"Version": "$(ZIP_VERSION)"}' > $$at/$(ZIP_VERSION).info; \
		echo $(ZIP_VERSION) > $$at/list; \
	done
	@echo $(ZIP_VERSION)

# Compiling it takes two minutes on two cores.
$(LINT):
ifneq ($(shell command -v micromamba),)
	micromamba create --quiet --yes --prefix $(dir $(@D)) --override-channels --channel conda-forge golangci-lint=$(LINT_VERSION)
else
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(LINT_VERSION)
endif
