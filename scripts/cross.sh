#!/usr/bin/env bash
# On an x86-64 host, builds the binary and the simulator for arm64, and prints the folder that has `gpuwhy` and `sim`.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"
cd "$root"

triple=aarch64-unknown-linux-gnu
need_build_tools
has aarch64-linux-gnu-g++ || apt_install g++-aarch64-linux-gnu libc6-dev-arm64-cross
has_library() { [ -d "$(rustc --print sysroot)/lib/rustlib/$triple" ]; }
rust=$cache/rust-arm64
if ! has_library && [ ! -e "$rust/.complete" ] && has rustup; then
  timeout 60 rustup target add "$triple" >&2 || true
fi
if ! has_library; then
  conda_package "$rust" rust=1.94.0 rust-std-x86_64-unknown-linux-gnu=1.94.0 "rust-std-$triple=1.94.0" --no-deps
  PATH=$rust/bin:$PATH
fi

say "building for arm64"
# A folder of its own, since the toolchain may not be the one that built the rest. librdkafka's build knows only CC and CXX.
CC=aarch64-linux-gnu-gcc CXX=aarch64-linux-gnu-g++ HOST_CC=cc HOST_CXX=c++ \
  CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc \
  cargo build --locked --package gpuwhy --target "$triple" --target-dir "$target/arm64"
out=$target/arm64/$triple/debug
build_simulator OUT="$out/sim" CC=aarch64-linux-gnu-gcc CXX=aarch64-linux-gnu-g++ all >&2
echo "$out"
