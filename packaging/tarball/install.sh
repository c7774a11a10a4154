#!/bin/sh
# install.sh            installs or upgrades gpuwhy under /usr/local, and keeps a config that is there
# install.sh --remove   removes it, but for /etc/gpuwhy, /var/lib/gpuwhy and /var/log/gpuwhy
#
# The binary needs glibc @GLIBC@ or later, on @ARCH@.
set -eu
umask 022
cd "$(dirname "$0")"
prefix=/usr/local

die() {
  echo "error: $*" >&2
  exit 1
}

files() { find bin lib share -type f; }

# put FILE PATH. A file that is the same keeps its date, by which systemd tells whether a unit has changed.
put() { cmp -s "$1" "$2" || install -D -m "$(stat -c %a "$1")" "$1" "$2"; }

[ "$(id -u)" = 0 ] || die "run this as root"
case ${1:-} in
  "")
    bin/gpuwhy --version >/dev/null || die "this gpuwhy needs glibc @GLIBC@ or later, on @ARCH@"
    if [ -e "$prefix/lib/systemd/system/gpuwhy.service" ]; then step=upgrade; else step=install; fi
    for file in $(files); do put "$file" "$prefix/$file"; done
    [ -e /etc/gpuwhy/gpuwhy.toml ] || put etc/gpuwhy/gpuwhy.toml /etc/gpuwhy/gpuwhy.toml
    share/gpuwhy/service.sh "$step"
    ;;
  --remove)
    [ -e "$prefix/lib/systemd/system/gpuwhy.service" ] || die "gpuwhy is not installed under $prefix"
    share/gpuwhy/service.sh remove
    for file in $(files); do rm -f "$prefix/$file"; done
    rm -rf "$prefix/share/gpuwhy" "$prefix/share/doc/gpuwhy"
    ;;
  *) die "usage: $0 [--remove]" ;;
esac
