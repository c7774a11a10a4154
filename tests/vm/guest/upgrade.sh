# shellcheck shell=sh
# The second boot: the .deb is upgraded, removed, installed again and purged.
# shellcheck source=tests/vm/guest/service.sh
. /test/service.sh

await "the service has started at boot" is_active
echo '# The site has been here.' >>/etc/gpuwhy/gpuwhy.toml
echo data >/var/lib/gpuwhy/kept
sha256sum /etc/gpuwhy/* /var/lib/gpuwhy/kept "$chains" >/tmp/kept

expect_restart "the .deb upgrades" dpkg --install /test/2/*.deb
expect "config, data and chains are kept" sha256sum --check /tmp/kept
expect "and so is the history" mentions 'cpu_contention by backup' gpuwhy explain

expect_restart "it upgrades to one with another unit and config" dpkg --force-confold --install /test/later.deb
expect "it says that systemd has the old unit" grep 'gpuwhy.service has changed' /tmp/said
expect "config, data and chains are kept" sha256sum --check /tmp/kept

expect "the service stops" systemctl stop gpuwhy
expect "and has exited cleanly" prints success property Result
expect "an upgrade of a stopped service works" dpkg --force-confold --install /test/later.deb
expect "and leaves it stopped" prints inactive property ActiveState
expect "it starts again" systemctl start gpuwhy

expect "the .deb is removed" dpkg --remove gpuwhy
expect_gone
expect "config, data and chains are kept" sha256sum --check /tmp/kept

expect_restart "it installs again" dpkg --force-confold --install /test/later.deb
expect "and is enabled again" is_enabled
expect "it is purged" dpkg --purge gpuwhy
expect_gone
expect "only the site's own files stay" prints "$(printf '/etc/gpuwhy/%s\n' environment site.toml)" \
  sh -c 'find /etc/gpuwhy /var/lib/gpuwhy /var/log/gpuwhy /usr/share/gpuwhy -type f 2>/dev/null | sort'
expect_no_reload

systemctl daemon-reload
expect "a reload would have been noticed" prints 2 grep -c '' /run/unit-loads
