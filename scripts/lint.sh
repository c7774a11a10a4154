#!/usr/bin/env bash
# Checks the format and lints of all Rust, Python and shell, with warnings denied.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"
cd "$root"

need_build_tools
need shellcheck shellcheck
tools=$(python_tools)
"$tools/pip" install --quiet --disable-pip-version-check ruff==0.17.8 mypy==2.5.0

cargo fmt --all --check
cargo clippy --locked --workspace --all-targets -- -D warnings
scripts/ebpf.sh lint
"$tools/ruff" check --quiet
"$tools/ruff" format --check --quiet
"$tools/mypy"
find .ci packaging scripts tests -type f \( -name '*.sh' -o -name run -o -path '*/deb/p*' \) -exec shellcheck --external-sources {} +
