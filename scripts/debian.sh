# shellcheck shell=bash
# Takes files from Debian's archive into the cache, without installing anything on this host. Needs lib.sh.
# shellcheck disable=SC2154 # $cache is lib.sh's.

debian_mirror=${GPUWHY_DEBIAN_MIRROR:-http://deb.debian.org/debian}
debian_keyring=/usr/share/keyrings/debian-archive-keyring.gpg

need_debian_keys() { [ -e "$debian_keyring" ] || apt_install debian-archive-keyring; }

# debian_index SUITE ARCH: brings that index up to date, and prints the apt config that uses it.
debian_index() {
  local state=$cache/debian/index/$1-$2
  has apt-get || die "the virtual machines are made from Debian's packages, which takes apt-get"
  need_debian_keys
  mkdir -p "$state/lists/partial" "$state/archives/partial" "$state/none"
  echo "deb [arch=$2 target=Packages signed-by=$debian_keyring] $debian_mirror $1 main" >"$state/sources.list"
  cat >"$state/apt.conf" <<END
#clear APT::Architectures;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
APT::Architecture "$2";
APT::Architectures { "$2"; };
APT::Default-Release "";
APT::Sandbox::User "$(id -un)";
Acquire::Retries "3";
Debug::NoLocking "true";
Dir::Cache "$state";
Dir::Etc::PreferencesParts "$state/none";
Dir::Etc::SourceList "$state/sources.list";
Dir::Etc::SourceParts "$state/none";
Dir::State "$state";
Dir::State::status "/dev/null";
END
  apt-get -c "$state/apt.conf" -qq update --error-on=any >&2 || die "cannot read Debian $1 from $debian_mirror"
  echo "$state/apt.conf"
}

# debian_tree SUITE ARCH PACKAGE...: prints a folder in which they are unpacked, with all that they depend on.
debian_tree() {
  local tree config archives deb
  tree=$cache/debian/$(IFS=_ && echo "$*")
  if [ ! -e "$tree.complete" ]; then
    say "unpacking ${*:3} from Debian $1 for $2"
    config=$(debian_index "$1" "$2")
    archives=$(dirname "$config")/archives
    rm -rf "$tree" "$archives"/*.deb
    mkdir -p "$tree"
    apt-get -c "$config" -qq install --download-only --no-install-recommends "${@:3}" >&2
    for deb in "$archives"/*.deb; do dpkg-deb --extract "$deb" "$tree"; done
    rm -rf "$archives"/*.deb "$tree"/usr/share/{doc,locale,man}
    touch "$tree.complete"
  fi
  echo "$tree"
}

# debian_kernel SUITE ARCH: prints the path of that release's kernel for virtual machines.
debian_kernel() {
  local folder=$cache/debian/linux_$1_$2 config package
  if [ ! -e "$folder/vmlinuz" ]; then
    config=$(debian_index "$1" "$2")
    package=$(apt-cache -c "$config" depends "linux-image-cloud-$2" | grep -o 'linux-image-[0-9].*')
    say "unpacking $package"
    rm -rf "$folder"
    mkdir -p "$folder"
    (cd "$folder" && apt-get -c "$config" -qq download "$package") >&2
    dpkg-deb --fsys-tarfile "$folder"/*.deb | tar -x -C "$folder" ./boot
    mv "$folder"/boot/config-* "$folder/config"
    mv "$folder"/boot/vmlinuz-* "$folder/vmlinuz"
    rm -r "${folder:?}"/boot "$folder"/*.deb
  fi
  echo "$folder/vmlinuz"
}
