#!/usr/bin/env bash
# Installs what the tests need and runs them. With arguments, runs only those tests of the whole binary that they name.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"
cd "$root"

need_build_tools
need nm binutils
need unshare util-linux
need python3 python3
need_bpftool
conda_package "$cache/ucx" ucx=1.22.0 --no-deps
need /usr/bin/python3 python3
GPUWHY_PYTHONS=$(scripts/pythons.sh)
GPUWHY_NVIDIA=$(scripts/nvidia.sh)
torch=$(scripts/torch.sh)
scripts/clients.sh
PATH=$PATH:$(scripts/peers.sh)
GPUWHY_PYTHON_TOOLS=$(python_tools)
export GPUWHY_PYTHON_TOOLS
build_simulator
cargo build --locked --workspace --all-targets

settings=("GPUWHY_BIN=${GPUWHY_BIN:-$target/debug/gpuwhy}" "GPUWHY_SIM=$target/sim" "GPUWHY_NVIDIA=$GPUWHY_NVIDIA"
  "GPUWHY_UCX=$cache/ucx/lib" "GPUWHY_PYTHONS=$GPUWHY_PYTHONS" "GPUWHY_TORCH=$torch")
if [ "$(id -u)" != 0 ]; then
  say "the end-to-end tests load eBPF programs, and run with sudo"
  as_root true
fi
export "${settings[@]}"

if [ $# = 0 ]; then
  cargo test --locked --workspace --lib --bins
  build_simulator check
  python3 -m unittest discover --start-directory tests/gpu
  PYTHONPATH=python "$GPUWHY_PYTHONS/3.9/bin/python" -m unittest discover --start-directory python/tests
  tests/stale-probes.sh
fi
cargo test --locked --workspace --test delivery -- --test-threads 4 "$@"
cargo test --locked --workspace --test e2e --config "$(as_root_for_cargo "${settings[@]}")" -- --test-threads 1 "$@"
