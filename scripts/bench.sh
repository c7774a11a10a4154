#!/usr/bin/env bash
# bench.sh [PART]: measures the pipeline's throughput, an analyser's cost, the history's speed and the cost of tracing. It wants an idle machine.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"
cd "$root"

need_build_tools
cargo build --locked --release --workspace --bins --bench pipeline --bench fleet --bench history --bench overhead
status=0
if [ "${1:-pipeline}" = pipeline ]; then
  cargo bench --locked --workspace --bench pipeline || status=1
fi
for part in fleet history; do
  if [ "${1:-$part}" = $part ]; then
    GPUWHY_BIN=$target/release/gpuwhy cargo bench --locked --workspace --bench $part || status=1
  fi
done
if [[ ${1:-} != @(pipeline|fleet|history) ]]; then
  need bpftrace bpftrace
  need_bpftool
  build_simulator all
  as_root true
  runner=$(as_root_for_cargo "GPUWHY_BIN=$target/release/gpuwhy" "GPUWHY_SIM=$target/sim" "GPUWHY_NVIDIA=$(scripts/nvidia.sh)")
  cargo bench --locked --workspace --bench overhead --config "$runner" -- "$@" || status=1
fi
exit $status
