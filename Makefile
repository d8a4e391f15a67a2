GO ?= go
# Sandboxes run in parallel in the end-to-end tests, and emulated guests are slow.
TEST_FLAGS ?= -count=1 -timeout 18m
REPORT := $(GO) run ./test/report
RACED := ./gateway/... ./dns/...

SHELL := bash
.SHELLFLAGS := -eu -o pipefail -c
.PHONY: build image needs demo test containment test-firecracker lint

build:
	CGO_ENABLED=0 $(GO) build -trimpath -ldflags '-s -w' -o bin/ ./cmd/...

needs:
	@scripts/install-needs

image: needs build
	bin/postern setup

demo: image
	@$(GO) run ./test/demo bin/postern

test: image
	@{ $(GO) test -json $(TEST_FLAGS) -race $(RACED) || true; \
	   $(GO) test -json $(TEST_FLAGS) $$($(GO) list ./... | grep -vxFf <($(GO) list $(RACED))) || true; } 2>&1 | $(REPORT)

containment: image
	@$(GO) test -json $(TEST_FLAGS) -run '^TestContainment' ./test/e2e 2>&1 | $(REPORT) -each

# Runs the promises on the firecracker and jailer on PATH, inside an emulated host that has KVM.
test-firecracker: image
	CGO_ENABLED=0 $(GO) test -c -o bin/e2e.test ./test/e2e
	scripts/test-firecracker

lint:
	$(GO) vet ./...
	GOOS=darwin $(GO) vet ./cmd/postern
	golangci-lint run ./...
	cd .ci/js && npm ci --silent
	.ci/js/node_modules/.bin/eslint -c .ci/js/eslint.config.mjs internal/console/static
	.ci/js/node_modules/.bin/tsc --allowJs --checkJs --strict --noEmit --target es2022 internal/console/static/live.js
	shellcheck .ci/run scripts/*
	opa fmt --fail --diff rego
	opa check --strict rego/lib
	opa test --threshold 100 rego/lib >/dev/null
	for example in rego/examples/*; do opa check --strict rego/lib $$example; opa test rego/lib $$example; done
