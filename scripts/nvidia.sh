#!/usr/bin/env bash
# Installs NVIDIA's drivers 575 and 595, runtimes 12 and 13, and NCCL for the tests, and prints their folder.
# They load without a GPU. They are under NVIDIA's licence, and stay out of the repository.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

folder=$cache/nvidia
mkdir -p "$folder"

# driver VERSION CUDA_VERSION
driver() {
  conda_package "$folder/cuda-compat-$2" "cuda-compat=$2"
  ln -sfn "cuda-compat-$2/cuda-compat" "$folder/$1"
}

# wheel NAME LIBRARY REQUIREMENT FOLDER_IN_WHEEL
wheel() {
  if [ ! -e "$folder/$1/$2" ]; then
    say "installing $3"
    "$(python_tools)/pip" install --quiet --disable-pip-version-check --no-deps --upgrade --target "$folder/wheel-$1" "$3" >&2
    ln -sfn "wheel-$1/$4" "$folder/$1"
  fi
}

driver 575 12.9.1
driver 595 13.2.0
wheel 12 libcudart.so.12 nvidia-cuda-runtime-cu12==12.9.79 nvidia/cuda_runtime/lib
wheel 13 libcudart.so.13 nvidia-cuda-runtime==13.5.76 nvidia/cu13/lib
wheel nccl lib/libnccl.so.2 nvidia-nccl-cu12==2.32.7 nvidia/nccl
echo "$folder"
