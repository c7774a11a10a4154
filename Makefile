TARGET := $(or $(CARGO_TARGET_DIR),target)

.PHONY: build demo test bench accuracy soak lint ebpf package test-install test-package test-kernels test-gpu pack-gpu
.NOTPARALLEL:

build:
	cargo build --locked --release --package gpuwhy

demo:
	@scripts/demo.sh

# ONLY=name runs just the tests of the whole binary whose names contain it.
test:
	@scripts/test.sh $(ONLY)

# ONLY=name runs just one part: pipeline, fleet, history, probe, jobs, idle, switch, scale or lifecycle.
bench:
	@scripts/bench.sh $(ONLY)

# OPTIONS="--help" lists what can be chosen.
accuracy:
	@scripts/accuracy.sh $(OPTIONS)

# OPTIONS="--minutes 5" shortens it.
soak:
	@scripts/soak.sh $(OPTIONS)

lint:
	@scripts/lint.sh

ebpf:
	@scripts/ebpf.sh build

package:
	@scripts/package.sh

test-install:
	@scripts/test-install.sh

# SUITE names another Debian release to boot than 12.
test-package:
	@tests/vm/package.sh

# ONLY=name boots just one kernel: 6.1, 6.12, 5.10 or arm64-6.1.
test-kernels:
	@tests/vm/kernels.sh $(ONLY)

test-gpu: build
	@tests/gpu/run.sh $(TARGET)/release/gpuwhy

pack-gpu: build
	@mkdir -p dist
	@tests/gpu/pack.sh $(TARGET)/release/gpuwhy dist/gpuwhy-gpu-tests.tar.gz
