# shellcheck shell=sh
# The last boot: the other two kinds of package. Debian's rpm knows nothing of what dpkg has installed, hence --nodeps.
# shellcheck source=tests/vm/guest/service.sh
. /test/service.sh

edit_config() {
  echo '# The site has been here.' >>/etc/gpuwhy/gpuwhy.toml
  echo data >/var/lib/gpuwhy/kept
  sha256sum /etc/gpuwhy/* /var/lib/gpuwhy/kept >/tmp/kept
}

expect_tracing() {
  expect "the service is enabled" is_enabled
  expect "the daemon is $1" prints "$1" readlink "/proc/$(property MainPID)/exe"
  start_private_job
  await_probes
  stop_job
}

expect "the .rpm states its glibc" mentions '^glibc >= 2\.[0-9]+$' rpm --query --package --requires /test/1/*.rpm
expect "it has no file that fires systemd's trigger" not mentions /systemd/ rpm --query --package --list /test/1/*.rpm
userdel gpuwhy
expect_restart "it installs" rpm --install --nodeps /test/1/*.rpm
expect_tracing /usr/bin/gpuwhy
edit_config
expect_restart "it upgrades" rpm --upgrade --nodeps /test/2/*.rpm
expect "the service is still enabled" is_enabled
expect "systemd asks for no reload" prints no property NeedDaemonReload
expect "config and data are kept" sha256sum --check /tmp/kept
expect "it is removed" rpm --erase gpuwhy
expect_gone
expect "the edited config is saved" grep 'The site' /etc/gpuwhy/gpuwhy.toml.rpmsave

for release in 1 2; do tar -C /tmp -xf /test/$release/*.tar.gz; done
expect_restart "the tarball installs" /tmp/gpuwhy-*-1-*/install.sh
expect_tracing /usr/local/bin/gpuwhy
edit_config
expect_restart "it upgrades" /tmp/gpuwhy-*-2-*/install.sh
expect "it is removed" /tmp/gpuwhy-*-2-*/install.sh --remove
expect_gone
expect "config and data are kept" sha256sum --check /tmp/kept
expect_no_reload
