TARGET := $(or $(CARGO_TARGET_DIR),target)

.PHONY: build demo test bench accuracy lint ebpf test-install test-gpu pack-gpu
.NOTPARALLEL:

build:
	cargo build --locked --release --package gpuwhy

demo:
	@scripts/demo.sh

# ONLY=name runs just the tests of the whole binary whose names contain it.
test:
	@scripts/test.sh $(ONLY)

# ONLY=name runs just one part: pipeline, probe, jobs, idle, switch, scale or lifecycle.
bench:
	@scripts/bench.sh $(ONLY)

# OPTIONS="--help" lists what can be chosen.
accuracy:
	@scripts/accuracy.sh $(OPTIONS)

lint:
	@scripts/lint.sh

ebpf:
	@scripts/ebpf.sh build

test-install:
	@scripts/test-install.sh

test-gpu: build
	@tests/gpu/run.sh $(TARGET)/release/gpuwhy

pack-gpu: build
	@mkdir -p dist
	@tests/gpu/pack.sh $(TARGET)/release/gpuwhy dist/gpuwhy-gpu-tests.tar.gz
