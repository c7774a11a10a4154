#!/usr/bin/env bash
# kernels.sh [NAME...]: runs the debug binary, or GPUWHY_BIN on x86-64, on Debian's kernels.
# shellcheck source=tests/vm/lib.sh
. "$(dirname "$0")/lib.sh"
cd "$root"

# The release, the architecture, the guest's script, and the links that the daemon must choose there.
declare -A kernels=(
  [6.1]="bookworm amd64 traces.sh single"
  [6.12]="trixie amd64 traces.sh multi"
  [arm64-6.1]="bookworm arm64 traces.sh single"
  [5.10]="bullseye amd64 refuses.sh none"
)
[ $# -gt 0 ] || set -- 6.1 6.12 5.10 arm64-6.1
for name; do [ -v "kernels[$name]" ] || die "there is no kernel '$name': choose from ${!kernels[*]}"; done

need_build_tools
need cpio cpio
need readelf binutils
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Prints the names of the programs in a probe object.
programs() {
  readelf --wide --symbols "$1" | awk '$4 == "FUNC" && $5 == "GLOBAL" && $6 == "DEFAULT" { print $8 }'
}

# Makes $work/ARCH.cpio.
make_initramfs() {
  local tree=$work/$1 built userland
  userland=$(debian_tree trixie "$1" busybox-static jq libgcc-s1)
  cp -a "$userland" "$tree"
  mkdir "$tree"/{dev,proc,sys,tmp}
  ln -s usr/lib usr/lib64 "$tree"
  cp -a tests/vm/guest "$tree/test"
  install tests/vm/guest/init.sh "$tree/init"
  if [ "$1" = amd64 ]; then
    # The same targets as `make test` builds, so that its binary is not built again with other features.
    [ -n "${GPUWHY_BIN:-}" ] || cargo build --locked --workspace --all-targets
    build_simulator all
    strip --strip-debug -o "$tree/usr/bin/gpuwhy" "${GPUWHY_BIN:-$target/debug/gpuwhy}"
    put_simulator "$target/sim" "$tree/sim"
    programs daemon-ebpf/objects/x86_64.o >"$tree/test/programs"
  else
    built=$(scripts/cross.sh)
    aarch64-linux-gnu-strip --strip-debug -o "$tree/usr/bin/gpuwhy" "$built/gpuwhy"
    put_simulator "$built/sim" "$tree/sim"
    programs daemon-ebpf/objects/aarch64.o >"$tree/test/programs"
  fi
  (cd "$tree" && find . | cpio --quiet --create --format newc --owner 0:0) >"$work/$1.cpio"
}

for name; do
  read -r suite arch script links <<<"${kernels[$name]}"
  kernel=$(debian_kernel "$suite" "$arch")
  [ -e "$work/$arch.cpio" ] || make_initramfs "$arch"
  boot "linux-$name" "$arch" "$kernel" "LINKS=$links -- $script" -initrd "$work/$arch.cpio"
done
