# shellcheck shell=bash
# Boots a machine under QEMU's software emulation. It has no network, and shares no folder with the host.
set -euo pipefail
shopt -s inherit_errexit
# shellcheck source=scripts/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/../../scripts/lib.sh"
# shellcheck source=scripts/debian.sh
. "$root/scripts/debian.sh"

[ "$(uname -m)" = x86_64 ] || die "the tests in virtual machines need an x86-64 host"

# Sets the array `emulator` for ARCH. QEMU is unpacked with its own C library, and not installed, since on Debian 12
# that would replace a newer qemu-utils.
find_emulator() {
  local package program machine tree
  case $1 in
    amd64) package=qemu-system-x86 program=qemu-system-x86_64 machine=(-machine q35 -cpu Nehalem) ;;
    arm64) package=qemu-system-arm program=qemu-system-aarch64 machine=(-machine virt -cpu cortex-a72) ;;
  esac
  tree=$(debian_tree trixie amd64 "$package")
  emulator=("$tree/usr/lib64/ld-linux-x86-64.so.2" --library-path "$tree/usr/lib/x86_64-linux-gnu"
    "$tree/usr/bin/$program" -L "$tree/usr/share/qemu" -L "$tree/usr/share/seabios" "${machine[@]}")
}

# boot NAME ARCH KERNEL PARAMETERS [QEMU_ARGUMENT...]: shows the guest's steps, and fails unless it says that all passed.
boot() {
  local log=$target/vm/$1.log console=ttyS0 emulator began=$SECONDS
  [ "$2" = amd64 ] || console=ttyAMA0
  find_emulator "$2"
  mkdir -p "$target/vm"
  say "booting $1"
  timeout --foreground 30m "${emulator[@]}" -accel tcg -smp 2 -m 2G -nodefaults -display none -serial stdio -no-reboot \
    -kernel "$3" -append "console=$console quiet panic=-1 $4" "${@:5}" </dev/null |
    sed --unbuffered 's/\r//g' | tee "$log" | grep --line-buffered --text -E '^(ok|note): ' || true
  if ! grep -qx --text 'all passed' "$log"; then
    sed -n '/^FAILED: /,$p' "$log" | grep --text . >&2 || tail -n 40 "$log" >&2
    die "$1 failed; its console is in $log"
  fi
  say "$1 passed in $((SECONDS - began)) s"
}

# put_simulator FROM TO
put_simulator() {
  mkdir -p "$2"
  cp -a "$1"/{job,hog,nvml} "$1"/libcuda*.so* "$2"
}
