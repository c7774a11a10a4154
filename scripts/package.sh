#!/usr/bin/env bash
# package.sh [FOLDER]: makes a .deb, an .rpm and a tarball for this host's architecture, in dist/ or FOLDER.
#
# GPUWHY_BIN is a binary to take in place of a release build, RELEASE the packages' own revision, and PACKAGER their maker.
set -euo pipefail
shopt -s inherit_errexit
umask 022
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"
out=$(realpath --canonicalize-missing "${1:-$root/dist}")
binary=$(realpath --canonicalize-missing "${GPUWHY_BIN:-$target/release/gpuwhy}")
cd "$root"

need_build_tools
need readelf binutils
need dpkg-deb dpkg
need rpmbuild rpm
[ -n "${GPUWHY_BIN:-}" ] || cargo build --locked --release --package gpuwhy

version=$("$binary" --version | cut -d' ' -f2)
# To both package managers, a tilde is what sorts a pre-release before its release.
version=${version//-/\~}
release=${RELEASE:-1}
[[ $release =~ ^[0-9][0-9a-z.]*$ ]] || die "RELEASE must be a digit followed by digits, letters and dots, such as 2 or 1.site"
packager=${PACKAGER:-The gpuwhy developers}
arch=$(uname -m)
case $arch in
  x86_64) debian_arch=amd64 ;;
  aarch64) debian_arch=arm64 ;;
  *) die "gpuwhy runs on x86_64 and aarch64, and this is $arch" ;;
esac
glibc=$(readelf --version-info "$binary" | grep -o 'GLIBC_[0-9][0-9.]*' | cut -d_ -f2 | sort -V | tail -n 1)
for library in $(readelf --dynamic "$binary" | sed -n 's/.*(NEEDED).*\[\(.*\)\.so.*/\1/p'); do
  case $library in
    libc | libm | libdl | libpthread | librt | ld-linux* | libgcc_s) ;;
    *) die "the binary needs $library, on which the packages do not depend" ;;
  esac
done

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
strip --strip-debug -o "$work/gpuwhy" "$binary"
scripts/notices.sh | gzip -9n >"$work/THIRD-PARTY.gz"

# fill TEMPLATE [NAME=VALUE...]: prints it with each @NAME@ replaced.
fill() {
  local text setting
  text=$(<"$1")
  for setting in "VERSION=$version" "RELEASE=$release" "ARCH=$arch" "DEBIAN_ARCH=$debian_arch" "GLIBC=$glibc" \
    "PACKAGER=$packager" "${@:2}"; do
    text=${text//"@${setting%%=*}@"/"${setting#*=}"}
  done
  echo "$text"
}

put() { install -D -m 644 "$@"; }

# stage TREE PREFIX UNITS ZSH LICENCES: the last three are folders under the prefix.
stage() {
  local prefix=$1/$2
  put packaging/gpuwhy.toml "$1/etc/gpuwhy/gpuwhy.toml"
  install -D "$work/gpuwhy" "$prefix/bin/gpuwhy"
  install -D packaging/service.sh "$prefix/share/gpuwhy/service.sh"
  put packaging/gpuwhy.service "$prefix/$3/gpuwhy.service"
  put -t "$prefix/share/gpuwhy" packaging/grafana-dashboard.json packaging/prometheus-rules.yml
  put -t "$prefix/share/gpuwhy/examples" config/{alerting,analyser,files,kafka,node,otel}.toml
  put -t "$prefix/share/gpuwhy/python" python/pyproject.toml
  put -t "$prefix/share/gpuwhy/python/gpuwhy" python/gpuwhy/*.py python/gpuwhy/py.typed
  put -t "$prefix/$5" LICENSE daemon-ebpf/LICENSE-{GPL,MIT} "$work/THIRD-PARTY.gz"
  "$binary" manual | gzip -9n | put /dev/stdin "$prefix/share/man/man1/gpuwhy.1.gz"
  "$binary" completions bash | put /dev/stdin "$prefix/share/bash-completion/completions/gpuwhy"
  "$binary" completions fish | put /dev/stdin "$prefix/share/fish/vendor_completions.d/gpuwhy.fish"
  "$binary" completions zsh | put /dev/stdin "$prefix/share/zsh/$4/_gpuwhy"
}

make_deb() {
  local tree=$work/deb file=$out/gpuwhy_$version-${release}_$debian_arch.deb kib changed
  stage "$tree" usr lib/systemd/system vendor-completions share/doc/gpuwhy
  put LICENSE "$tree/usr/share/doc/gpuwhy/copyright"
  # systemd takes a unit with a later date for a changed one, and asks for a reload.
  changed=$(git log -1 --format=%cI -- packaging/gpuwhy.service 2>/dev/null || true)
  if [ -n "$changed" ] && git diff --quiet HEAD -- packaging/gpuwhy.service; then
    touch --date "$changed" "$tree/usr/lib/systemd/system/gpuwhy.service"
  fi
  kib=$(du -sk --apparent-size "$tree" | cut -f1)
  install -D -t "$tree/DEBIAN" packaging/deb/{preinst,postinst,prerm,postrm}
  put -t "$tree/DEBIAN" packaging/deb/conffiles
  fill packaging/deb/control "KIB=$kib" >"$tree/DEBIAN/control"
  (cd "$tree" && find usr -type f | LC_ALL=C sort | xargs md5sum >DEBIAN/md5sums)
  dpkg-deb --root-owner-group -Zgzip --build "$tree" "$file" >/dev/null
  echo "$file"
}

make_rpm() {
  stage "$work/rpm" usr share/gpuwhy site-functions share/licenses/gpuwhy
  fill packaging/rpm/gpuwhy.spec >"$work/gpuwhy.spec"
  rpmbuild --quiet -bb --define "_topdir $work/rpmbuild" --define "_dbpath $work/rpmdb" --define "staged $work/rpm" \
    --define "_rpmdir $out" --define "_rpmfilename gpuwhy-$version-$release.$arch.rpm" "$work/gpuwhy.spec" >&2
  echo "$out/gpuwhy-$version-$release.$arch.rpm"
}

make_tarball() {
  local name=gpuwhy-$version-$release-$arch-glibc$glibc
  stage "$work/$name" . lib/systemd/system site-functions share/doc/gpuwhy
  sed -i 's|/usr/bin/gpuwhy|/usr/local/bin/gpuwhy|' "$work/$name/lib/systemd/system/gpuwhy.service"
  fill packaging/tarball/install.sh | install /dev/stdin "$work/$name/install.sh"
  tar -C "$work" --sort=name --owner=0 --group=0 --numeric-owner -czf "$out/$name.tar.gz" "$name"
  echo "$out/$name.tar.gz"
}

mkdir -p "$out"
make_deb
make_rpm
make_tarball
