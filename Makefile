MODULES := . resolver/kubernetes resolver/nacos interop_test/peers
# This one is slow to build, so its tests have a target of their own.
FRAMEWORKS := interop_test/frameworks
# The modules that users import, and whose API is promised.
PUBLIC_MODULES := . resolver/kubernetes resolver/nacos

GOLANGCI_LINT_VERSION := v2.15.0
APIDIFF_VERSION := v0.0.0-20261121134650-e1094eeca1b5
GRPC_LOWEST := v1.86.0
GRPC_NEWEST := v1.86.0

TOOLS ?= $(CURDIR)/.tools
GOLANGCI_LINT := $(TOOLS)/golangci-lint-$(GOLANGCI_LINT_VERSION)/golangci-lint
APIDIFF := $(TOOLS)/apidiff-$(APIDIFF_VERSION)/apidiff

# $(call each,MODULES,COMMAND) runs COMMAND in each module, and stops at a failure.
each = @for module in $(1); do echo "== $@: $$module"; (cd $$module && $(2)) || exit 1; done
baseline = $(CURDIR)/api/$$(basename $$(go list -m)).export

.PHONY: test test-fma test-dubbo test-frameworks test-simulated test-grpc-versions lint cross api api-baseline bench soak fuzz

# By default a program built with -race sleeps for a second as it exits.
export GORACE ?= atexit_sleep_ms=0

# The tests that run Dubbo's own Java take minutes, so they have a target of their own.
LIVE_DUBBO := ^TestLiveDubbo

# Collecting garbage is slow under -race.
test test-simulated: export GOGC ?= 400

# The slowest package starts first, so that it does not run alone at the end.
test:
	$(call each,$(MODULES),go test -race -timeout 20m -skip '$(LIVE_DUBBO)' $$(test -d interop_test && echo ./interop_test) ./...)

# With GOAMD64=v3 the compiler fuses multiplications and additions, which round
# otherwise and could move a point of a ring.
V3_FLAGS := avx2 bmi2 fma movbe
test-fma:
	@test "$$(go env GOARCH)" = amd64 && for flag in $(V3_FLAGS); do grep -qsw $$flag /proc/cpuinfo || missing=$$flag; done && test -z "$$missing" \
		|| { echo "skipped: it needs Linux on amd64, with $(V3_FLAGS)"; exit 0; }; \
	GOAMD64=v3 go test ./balancer/ring

test-dubbo:
	$(call each,$(PUBLIC_MODULES),go test -race -timeout 30m -run '$(LIVE_DUBBO)' ./...)

test-frameworks:
	$(call each,$(FRAMEWORKS),go test -timeout 20m ./...)

# Repeats the tests of each file that mentions synctest or a simulation.
SIMULATED := synctest|[Ss]imulat
COUNT ?= 20
test-simulated:
	@for package in $$(grep -rlE '$(SIMULATED)' --include '*_test.go' . | xargs -n 1 dirname | sort -u); do \
		tests=$$(grep -lE '$(SIMULATED)' $$package/*_test.go | xargs sed -n 's/^func \(Test[^(]*\)(t .*/\1/p' | paste -s -d '|' -); \
		(cd $$package && go test -race -timeout 60m -count $(COUNT) -run "^($$tests)\$$" .) || exit 1; done

# go.mod holds the lowest supported grpc-go, so that users need not upgrade.
test-grpc-versions:
	$(call each,$(PUBLIC_MODULES),test "$$(go list -m -f '{{.Version}}' google.golang.org/grpc)" = $(GRPC_LOWEST))
ifneq ($(GRPC_LOWEST),$(GRPC_NEWEST))
	mkdir -p $(TOOLS) && cp go.mod $(TOOLS)/newest.mod && cp go.sum $(TOOLS)/newest.sum
	go get -modfile $(TOOLS)/newest.mod google.golang.org/grpc@$(GRPC_NEWEST)
	go test -modfile $(TOOLS)/newest.mod -timeout 20m -skip '$(LIVE_DUBBO)' ./...
endif

lint: $(GOLANGCI_LINT)
	@test -z "$$(gofmt -l .)" || { echo "not formatted:"; gofmt -l .; exit 1; }
	$(call each,$(MODULES) $(FRAMEWORKS),go mod tidy -diff && go build ./... && go vet ./... && $(GOLANGCI_LINT) run --allow-parallel-runners ./...)

cross:
	$(call each,$(PUBLIC_MODULES),for target in linux/arm64 linux/386 darwin/arm64 windows/amd64; do \
		echo $$target; GOOS=$${target%/*} GOARCH=$${target#*/} go build ./... || exit 1; done)

# apidiff exits with 0 whatever it finds.
api: $(APIDIFF)
	$(call each,$(PUBLIC_MODULES),report=$$($(APIDIFF) -m $(baseline) $$(go list -m) 2>&1 || echo "apidiff failed"); \
		if printf %s "$$report" | grep -v '^Ignoring internal package'; then \
			echo "Undo incompatible changes. Record additions with: make api-baseline"; exit 1; fi)

api-baseline: $(APIDIFF)
	$(call each,$(PUBLIC_MODULES),GOFLAGS="$$(go env GOFLAGS) -trimpath" $(APIDIFF) -m -w $(baseline) $$(go list -m))

BENCH ?= Picks Views Updates Balance WholeCalls Connections Tail Failures
space := $() $()
# With -v the name of the processor comes before the first table.
bench:
	@cd interop_test/peers && go test -v -run '^$$' -bench '^Benchmark($(subst $(space),|,$(BENCH)))$$' -benchtime 1x -timeout 30m .

soak:
	go test -v -run '^TestSoak$$' -timeout 20m ./interop_test -soak 10m

FUZZTIME ?= 1m
fuzz:
	$(call each,$(PUBLIC_MODULES),for package in $$(go list ./...); do for target in $$(go test -list '^Fuzz' $$package | grep '^Fuzz'); do \
		go test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) $$package || exit 1; done; done)

$(GOLANGCI_LINT):
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)

$(APIDIFF):
	GOBIN=$(@D) go install golang.org/x/exp/cmd/apidiff@$(APIDIFF_VERSION)
