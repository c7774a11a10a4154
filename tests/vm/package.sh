#!/usr/bin/env bash
# Makes the packages, and takes them through their life under a real systemd. SUITE is the Debian release to boot.
# shellcheck source=tests/vm/lib.sh
. "$(dirname "$0")/lib.sh"
cd "$root"
PATH=$PATH:/usr/sbin:/sbin

suite=${SUITE:-bookworm}
need mke2fs e2fsprogs
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
files=$work/files

cp -a tests/vm/guest "$files"
RELEASE=1 scripts/package.sh "$files/1" >/dev/null
RELEASE=2 scripts/package.sh "$files/2" >/dev/null
build_simulator all
put_simulator "$target/sim" "$files/sim"

# A later version, whose unit and default config differ.
dpkg-deb --raw-extract "$files"/2/*.deb "$work/later"
sed -i 's/^Version: .*/&.1/' "$work/later/DEBIAN/control"
echo '# Later.' | tee -a "$work/later/etc/gpuwhy/gpuwhy.toml" >>"$work/later/usr/lib/systemd/system/gpuwhy.service"
dpkg-deb --root-owner-group -Znone --build "$work/later" "$files/later.deb" >/dev/null

mke2fs -q -t ext4 -d "$files" "$work/files.img" 1G >/dev/null
image=$(tests/vm/debian-root.sh "$suite")
kernel=$(debian_kernel "$suite" amd64)
cp --sparse=always "$image" "$work/root.img"

# Each boot finds the disk as the one before left it.
for script in install upgrade sandbox rpm-and-tarball; do
  boot "$suite-$script" amd64 "$kernel" \
    "root=/dev/nvme0n1 rootwait rw systemd.getty_auto=no systemd.show_status=no test_script=$script.sh" \
    -device nvme,serial=test \
    -drive "if=none,id=root,format=raw,cache=unsafe,file=$work/root.img" -device nvme-ns,drive=root \
    -drive "if=none,id=files,format=raw,cache=unsafe,file=$work/files.img" -device nvme-ns,drive=files
done
