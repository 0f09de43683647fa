SHELL := bash
.SHELLFLAGS := -euo pipefail -c

# The integration tests mostly wait, so they use more threads than there are cores.
export RUST_TEST_THREADS ?= 8

.PHONY: bench build crds image manifest e2e demo dev dev-stop test model scale bench-catalog bench-index lint tools

build:
	cargo build --locked

crds: build
	target/debug/davit crds >crds/bundledeployments.yaml

## Push the image to IMAGE, with no Docker daemon, and print its pinned reference.
image:
	$(if $(IMAGE),,$(error say where to push: make image IMAGE=registry.example/davit:TAG))
	@cargo build --locked --release
	@hack/image.sh "$$IMAGE" "$${CARGO_TARGET_DIR:-target}/release/davit"

## Print deploy/ as one manifest that runs IMAGE. WITH names folders of deploy/components.
manifest:
	$(if $(IMAGE),,$(error name the image: make manifest IMAGE=registry.example/davit:TAG))
	@hack/manifest.sh "$$IMAGE" $(WITH)

## Install, repair and upgrade examples/shop on a throwaway cluster.
demo: build
	@hack/demo.sh

## Leave that cluster and the controller running, and print their settings.
dev: build
	@hack/dev.sh start

dev-stop:
	@hack/dev.sh stop

## Every check that needs no root. The clusters inherit descriptor 3, so `cat` ends only when the last of them has.
test: lint
	{ cargo test --locked 3>&1 >&4 | cat; } 4>&1

## deploy/ and the image on a real node. It needs root. Whatever needs the network comes first, as the node has none.
e2e: tools
	@hack/tools.sh kubelet kube-proxy kube-scheduler >/dev/null
	cargo build --locked --features e2e --example test-operator --test cluster
	hack/isolate.sh cargo test --frozen --features e2e --test cluster e2e::$(ONLY) -- --test-threads 1 --nocapture

## The model test at length, from a random seed unless MODEL_SEED is set.
model:
	MODEL_SEED=$${MODEL_SEED:-$$RANDOM} MODEL_RUNS=$${MODEL_RUNS:-20} MODEL_STEPS=$${MODEL_STEPS:-100} \
		cargo test --locked --test cluster model:: -- --nocapture

## The check of a changed CRD against 50,000 live resources.
scale:
	LAB_RESOURCES=50000 cargo test --locked --test cluster resources_are_read_in_pages

## The figures of docs/performance.md. PARTS chooses among fleet, growth, rivals, charts, provider and operators.
bench:
	cargo build --locked --release
	{ DAVIT=$${CARGO_TARGET_DIR:-$$PWD/target}/release/davit cargo test --locked --bench fleet -- $(PARTS) 3>&1 >&4 | cat; } 4>&1

## Time and memory to index a generated catalog of 100 MB.
bench-catalog:
	cargo build --locked --release
	@DAVIT=$${CARGO_TARGET_DIR:-$$PWD/target}/release/davit hack/bench-catalog.sh

## Time and memory to read a Helm repository's index of 50 MB.
bench-index:
	cargo build --locked --release
	DAVIT=$${CARGO_TARGET_DIR:-$$PWD/target}/release/davit LAB_INDEX_MB=50 LAB_INDEX_SECONDS=3 \
		cargo test --locked --test cluster a_large_index -- --nocapture

lint: tools
	cargo fmt --check
	cargo clippy --locked --all-targets --all-features -- -D warnings
	"$$(hack/tools.sh shellcheck)/shellcheck" --external-sources hack/*.sh .ci/run examples/gitops/ci/*.sh
	PATH="$$(hack/tools.sh actionlint shellcheck):$$PATH" actionlint .github/workflows/*.yaml examples/gitops/.github/workflows/*.yaml

tools:
	@hack/tools.sh >/dev/null
