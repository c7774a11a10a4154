#!/usr/bin/env bash
# soak.sh [--minutes N]: runs the daemon while jobs come and go, and fails if its memory or tables grow.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"
cd "$root"

need_build_tools
need_bpftool
build_simulator all
[ -n "${GPUWHY_BIN:-}" ] || cargo build --locked --release --package gpuwhy
as_root true
runner=$(as_root_for_cargo "GPUWHY_BIN=${GPUWHY_BIN:-$target/release/gpuwhy}" "GPUWHY_SIM=$target/sim")
cargo bench --locked --workspace --profile dev --bench soak --config "$runner" -- "$@"
