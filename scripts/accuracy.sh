#!/usr/bin/env bash
# accuracy.sh [OPTION...]: plants faults, and scores the daemon's verdicts. It wants an idle machine.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"
cd "$root"

need_build_tools
torch=$(scripts/torch.sh)
pythons=$(scripts/pythons.sh)
build_simulator all
cargo build --locked --release --workspace --bins --bench accuracy
say "constructed event streams, for what a host may be unable to produce; they count in no figure below"
cargo test --locked --package gpuwhy-transforms --lib constructed::
as_root true
runner=$(as_root_for_cargo "GPUWHY_BIN=${GPUWHY_BIN:-$target/release/gpuwhy}" "GPUWHY_SIM=$target/sim" \
  "GPUWHY_PYTHONS=$pythons" "GPUWHY_TORCH=$torch")
cargo bench --locked --workspace --bench accuracy --config "$runner" -- "$@"
