#!/usr/bin/env bash
# debian-root.sh SUITE: prints the path of a disk image of that Debian release, which is made once.
# At boot, its systemd mounts a second disk on /test, and runs the script that the kernel's command line names.
# shellcheck source=tests/vm/lib.sh
. "$(dirname "$0")/lib.sh"
PATH=$PATH:/usr/sbin:/sbin

image=$cache/debian/root_$1_$(sha256sum <"$0" | cut -c 1-8).img
if [ ! -e "$image" ]; then
  need debootstrap debootstrap
  need mke2fs e2fsprogs
  need_debian_keys
  work=$(mktemp -d)
  trap 'as_root rm -rf --one-file-system "$work"' EXIT
  say "making a Debian $1 root (a few minutes, once)"
  # In a mount namespace, so that nothing stays mounted if it is interrupted.
  as_root unshare --mount debootstrap --variant=minbase --keyring="$debian_keyring" \
    --include=systemd,systemd-sysv,dbus,jq,curl,rpm,man-db "$1" "$work/root" "$debian_mirror" >"$work/log" 2>&1 ||
    die "debootstrap failed: $(tail "$work/log")"
  cat >"$work/test.service" <<'END'
[Unit]
After=multi-user.target
SuccessAction=reboot
FailureAction=reboot

[Service]
Type=exec
ExecStartPre=mount -o ro /dev/nvme0n2 /test
ExecStart=sh -c 'echo; taskset -c 0 sh -eu /test/$$(sed "s/.*test_script=//" /proc/cmdline) && echo all passed'
StandardOutput=tty
StandardError=tty
END
  # Generators run at boot and at every reload.
  printf '#!/bin/sh\necho >>/run/unit-loads\n' >"$work/count-loads"
  as_root install -m 644 "$work/test.service" "$work/root/etc/systemd/system"
  as_root install -D -t "$work/root/etc/systemd/system-generators" "$work/count-loads"
  as_root mkdir -p "$work/root/test" "$work/root/etc/systemd/system/graphical.target.wants"
  as_root ln -s ../test.service "$work/root/etc/systemd/system/graphical.target.wants"
  as_root rm -f "$work"/root/var/cache/apt/archives/*.deb
  mkdir -p "$(dirname "$image")"
  truncate --size 2G "$image.new"
  as_root mke2fs -q -F -t ext4 -d "$work/root" "$image.new" >&2
  mv "$image.new" "$image"
fi
echo "$image"
