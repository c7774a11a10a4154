#!/bin/sh
# service.sh install|upgrade|remove: what every kind of package does about the user and the service.
#
# Nothing here makes systemd reload, since that can take the GPUs away from running containers.
# systemd finds a new unit by itself, and with --root, `enable` and `disable` only change links.
set -eu

systemd_runs() { [ -d /run/systemd/system ]; }

# Debian's way to keep packages from starting services.
is_allowed() {
  [ -x /usr/sbin/policy-rc.d ] || return 0
  /usr/sbin/policy-rc.d gpuwhy "$1" || [ $? != 101 ]
}

# A host that cannot be traced must not break the package manager.
control() {
  systemd_runs && is_allowed "$1" || return 0
  systemctl "$1" gpuwhy.service || echo "gpuwhy did not $1: see 'journalctl -u gpuwhy' and 'gpuwhy check'" >&2
}

at_boot() {
  command -v systemctl >/dev/null || return 0
  systemctl --quiet --root=/ "$1" gpuwhy.service || echo "could not $1 gpuwhy.service" >&2
}

add_user() {
  getent group gpuwhy >/dev/null || groupadd --system gpuwhy
  getent passwd gpuwhy >/dev/null ||
    useradd --system --gid gpuwhy --home-dir /var/lib/gpuwhy --no-create-home --shell /usr/sbin/nologin gpuwhy
}

report_stale_unit() {
  if systemd_runs && [ "$(systemctl show --value --property NeedDaemonReload gpuwhy.service)" = yes ]; then
    echo "gpuwhy.service has changed, and systemd keeps the old one until a reboot or 'systemctl daemon-reload'." >&2
    echo "That reload was not run, since it can take the GPUs away from running containers." >&2
  fi
}

case ${1:-} in
  install)
    add_user
    at_boot enable
    control start
    report_stale_unit
    ;;
  upgrade)
    add_user
    if systemd_runs && systemctl --quiet is-active gpuwhy.service; then control restart; fi
    report_stale_unit
    ;;
  remove)
    control stop
    at_boot disable
    ;;
  *)
    echo "usage: $0 install|upgrade|remove" >&2
    exit 2
    ;;
esac
