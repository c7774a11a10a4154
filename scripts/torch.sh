#!/usr/bin/env bash
# Installs a CPU build of PyTorch, with Lightning and Hugging Face's Trainer, and prints that Python's home.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

conda_package "$cache/torch" 'pytorch-cpu=2.13.0=cpu_generic*' python=3.12 pip
"$cache/torch/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile --root-user-action ignore \
  lightning==2.6.6 transformers==5.27.1 accelerate==1.16.0 >&2
echo "$cache/torch"
