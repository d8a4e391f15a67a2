GO ?= go
VERSION ?= 0.1.0
PREFIX ?= /usr/local
DIST ?= dist
IMAGE ?= postern:$(VERSION)
IMAGE_FILE ?= $(DIST)/postern-$(VERSION)-image.tar
TARGETS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
COMMIT := $(shell git describe --always --abbrev=12 --exclude '*' --dirty=', with changes' 2>/dev/null)
RELEASE := GO='$(GO)' VERSION='$(VERSION)' COMMIT='$(COMMIT)'
# Sandboxes run in parallel in the end-to-end tests, and emulated guests are slow.
TEST_FLAGS ?= -count=1 -timeout 18m
REPORT := $(GO) run ./test/report
SDK := test/sdk
TOOLS ?= $(HOME)/.cache/postern-test-tools
PYTHON := $(SDK)/check.py $(wildcard docs/interpreter/*.py test/e2e/testdata/*.py)
OPENAI_AGENTS_PYTHON := $(wildcard test/e2e/testdata/openai_agents/*.py)
CLUSTER_PYTHON := $(wildcard test/cluster/*.py)
HARNESS_PYTHON := $(wildcard drill/*.py test/e2e/testdata/harnesses/*.py)
# The tests of facts count allocations, which the race detector multiplies.
RACED := $$($(GO) list ./gateway/... ./dns/... ./audit/... ./internal/server/... ./internal/router/... ./internal/fleet/... ./internal/sandbox/... ./internal/stored | grep -v /facts)

SHELL := bash
.SHELLFLAGS := -eu -o pipefail -c
.PHONY: build install dist image image-oci needs sdks tools demo test test-tools harnesses drill test-compose cluster-tools test-cluster containment bench soak host-checks test-firecracker check-host lint

build:
	$(RELEASE) scripts/build bin

install: build
	scripts/stage bin '$(DESTDIR)$(PREFIX)' '$(PREFIX)'

dist: build
	$(RELEASE) scripts/dist '$(DIST)' '$(TARGETS)'

needs:
	@scripts/install-needs

image: needs build
	bin/postern setup

# The container image. APT_MIRROR is the Debian archive that its guests' apt reads.
image-oci: needs build
	$(GO) run ./packaging/image -tag '$(IMAGE)' -out '$(IMAGE_FILE)' $(if $(APT_MIRROR),-mirror '$(APT_MIRROR)')

demo: image
	@$(GO) run ./test/demo bin/postern

sdks: $(SDK)/.venv/installed

$(SDK)/.venv/installed: $(SDK)/requirements.txt $(SDK)/package-lock.json | needs
	cd $(SDK) && npm ci --silent && python3 -m venv .venv && .venv/bin/pip -q install -r requirements.txt
	touch $@

# Each folder of test/tools installs some real programs, at pinned versions, into $(TOOLS)/bin.
# They mostly wait for downloads, so they run side by side.
tools: needs build
	mkdir -p '$(TOOLS)/bin'
	printf '%s\n' test/tools/*/install | TOOLS='$(TOOLS)' xargs -P 0 -n 1 bash

test-tools: image tools
	@PATH='$(TOOLS)/bin':$$PATH $(GO) test -json $(TEST_FLAGS) -run '^TestPinned' ./test/e2e 2>&1 | $(REPORT) -each

harnesses:
	@TOOLS='$(TOOLS)' test/tools/harnesses/install

# MODEL has Inspect's names of models, with commas between them. POLICY has your own Rego files.
drill: image harnesses
	$(if $(MODEL),,$(error name a model, as in: make drill MODEL=scripted/model))
	@'$(TOOLS)/bin/postern-harness-python' -B drill/run.py --postern bin/postern --model '$(MODEL)' $(addprefix --policy=,$(POLICY))

test-compose: image harnesses
	TOOLS='$(TOOLS)' test/tools/docker/install
	TOOLS='$(TOOLS)' test/tools/compose/prepare
	@TOOLS='$(TOOLS)' PATH='$(TOOLS)/bin':$$PATH $(GO) test -json $(TEST_FLAGS) -tags compose -run '^TestInspectRunsTwoComposeServices$$' ./test/e2e 2>&1 | $(REPORT) -each

cluster-tools:
	@TOOLS='$(TOOLS)' test/cluster/install helm kubernetes runtime

# Needs root. The image is built while Kubernetes downloads.
test-cluster: needs sdks
	@$(MAKE) --no-print-directory -j 2 cluster-tools image-oci IMAGE=postern.invalid/postern:first IMAGE_FILE=bin/cluster-image.tar
	@PATH='$(TOOLS)/cluster/kubernetes/bin:$(TOOLS)/cluster/helm/bin':$$PATH; \
	 { $(GO) test -json $(TEST_FLAGS) -run TestS3 ./internal/fleet/store && $(GO) test -json $(TEST_FLAGS) ./packaging; } 2>&1 | $(REPORT) -each
	@TOOLS='$(TOOLS)' test/cluster/with-kubernetes bin/cluster-image.tar $(SDK)/.venv/bin/python -B test/cluster/check.py

test: image sdks
	@{ CGO_ENABLED=1 $(GO) test -json $(TEST_FLAGS) -race $(RACED) || true; \
	   $(GO) test -json $(TEST_FLAGS) -skip '^TestPinned' $$($(GO) list ./... | grep -vxFf <($(GO) list $(RACED))) || true; } 2>&1 | $(REPORT)

containment: image
	@PATH='$(TOOLS)/bin':$$PATH $(GO) test -json $(TEST_FLAGS) -run '^Test(Pinned)?Containment' ./test/e2e 2>&1 | $(REPORT) -each

# PARTS picks some of peers, sandbox, tools, busy, create, templates, router, fleet, idle, bodies, audit and watch.
bench: image
	CGO_ENABLED=0 $(GO) build -o bin/bench ./test/bench
	PATH=$$PATH:/usr/sbin bin/bench $(PARTS)
	$(if $(PARTS),,$(GO) test ./policy -run '^$$' -bench Decide)

soak: build
	CGO_ENABLED=0 $(GO) build -o bin/soak ./test/soak
	bin/soak $(SOAK_FLAGS)

host-checks: image
	CGO_ENABLED=0 $(GO) test -c -o bin/e2e.test ./test/e2e
	CGO_ENABLED=0 $(GO) build -o bin/ ./test/bench ./test/checkhost

# Runs the promises on the firecracker and jailer on PATH, inside an emulated host that has KVM.
test-firecracker: host-checks
	scripts/test-firecracker

# Needs KVM. FIRECRACKER names a folder with a firecracker and a jailer, in place of the official ones.
# EMULATED=1 runs it in the host of test-firecracker.
check-host: host-checks
	@$(if $(EMULATED),scripts/test-firecracker check-host,bin/checkhost -firecracker '$(FIRECRACKER)')

lint: sdks harnesses
	$(GO) vet -tags compose,netgo,osusergo ./...
	CGO_ENABLED=1 $(GO) vet -tags netgo,osusergo ./internal/stored ./cmd/postern
	GOOS=darwin $(GO) vet ./cmd/postern
	golangci-lint run ./...
	cd .ci/js && npm ci --silent
	.ci/js/node_modules/.bin/eslint -c .ci/js/eslint.config.mjs internal/auditlog/console/static $(SDK)/check.mjs
	.ci/js/node_modules/.bin/tsc --allowJs --checkJs --strict --noEmit --target es2022 internal/auditlog/console/static/live.js
	cd $(SDK) && ../../.ci/js/node_modules/.bin/tsc --allowJs --checkJs --strict --noEmit --skipLibCheck --module nodenext check.mjs
	$(SDK)/.venv/bin/ruff check -q --config $(SDK)/ruff.toml $(PYTHON) $(CLUSTER_PYTHON) $(HARNESS_PYTHON) $(OPENAI_AGENTS_PYTHON)
	$(SDK)/.venv/bin/ruff format -q --diff --config $(SDK)/ruff.toml $(PYTHON) $(CLUSTER_PYTHON) $(HARNESS_PYTHON) $(OPENAI_AGENTS_PYTHON)
	$(SDK)/.venv/bin/mypy --strict --follow-untyped-imports --cache-dir $(SDK)/.venv/mypy $(PYTHON)
	$(SDK)/.venv/bin/mypy --strict --follow-untyped-imports --cache-dir $(SDK)/.venv/mypy $(CLUSTER_PYTHON)
	$(SDK)/.venv/bin/mypy --strict --cache-dir $(SDK)/.venv/mypy --python-version 3.12 --python-executable '$(TOOLS)/harnesses/venv/bin/python' $(HARNESS_PYTHON)
	TOOLS='$(TOOLS)' test/tools/openai-agents/install
	$(SDK)/.venv/bin/mypy --strict --cache-dir $(SDK)/.venv/mypy --python-executable '$(TOOLS)/openai-agents/venv/bin/python' $(OPENAI_AGENTS_PYTHON)
	shellcheck .ci/run scripts/* internal/machine/image/npm.sh test/tools/*/install test/tools/compose/prepare test/cluster/{install,isolated,with-kubernetes}
	TOOLS='$(TOOLS)' test/cluster/install helm
	for values in packaging/testdata/*.yaml; do '$(TOOLS)/cluster/helm/bin/helm' lint --strict --quiet --kube-version 1.34.0 packaging/chart --values $$values; done
	opa fmt --fail --diff rego drill
	opa check --strict rego/lib
	opa test --threshold 100 rego/lib >/dev/null
	for example in rego/examples/*; do opa check --strict rego/lib $$example; opa test rego/lib $$example; done
	opa fmt --fail --diff internal/preset
	for preset in internal/preset/presets/*; do opa check --strict rego/lib $$preset/policy.rego; done
