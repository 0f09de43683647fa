SHELL := bash
.SHELLFLAGS := -euo pipefail -c

# The integration tests mostly wait, so they use more threads than there are cores.
export RUST_TEST_THREADS ?= 8

.PHONY: build demo dev dev-stop test lint tools

build:
	cargo build --locked

## Install, repair and upgrade examples/shop on a throwaway cluster.
demo: build
	@hack/demo.sh

## Leave that cluster and the controller running, and print their settings.
dev: build
	@hack/dev.sh start

dev-stop:
	@hack/dev.sh stop

## Everything that CI checks. The clusters inherit descriptor 3, so `cat` ends only when the last of them has.
test: lint
	{ cargo test --locked 3>&1 >&4 | cat; } 4>&1

lint: tools
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	"$$(hack/tools.sh shellcheck)/shellcheck" --external-sources hack/*.sh .ci/run

tools:
	@hack/tools.sh >/dev/null
