# shellcheck shell=sh
# The third boot: the unit needs each of its capabilities, lets a GPU's device through, and replaces a daemon that hangs.
# shellcheck source=tests/vm/guest/service.sh
. /test/service.sh

# drop_in SETTING...
drop_in() {
  systemctl stop gpuwhy
  printf '%s\n' '[Service]' "$@" | install -D -m 644 /dev/stdin /run/systemd/system/gpuwhy.service.d/test.conf
  systemctl daemon-reload
}

without() { drop_in "CapabilityBoundingSet=~$1" "AmbientCapabilities=~$1" Restart=no; }

printf '#!/bin/sh\nexit 101\n' | install /dev/stdin /usr/sbin/policy-rc.d
expect "the .deb installs under a policy against starting services" dpkg --install /test/1/*.deb
expect "and does not start" prints inactive property ActiveState
rm /usr/sbin/policy-rc.d

for capability in CAP_SYS_ADMIN CAP_SYS_PTRACE; do
  without "$capability"
  expect "without $capability it does not start" not systemctl start gpuwhy
  expect "but exits with status 1" prints 1 property ExecMainStatus
done
without CAP_DAC_READ_SEARCH
expect "without CAP_DAC_READ_SEARCH it starts" systemctl start gpuwhy
start_private_job
await "but cannot probe a private library" mentions "/home/alice/venv/libcuda.so.1.*Permission denied" journal
stop_job

# Without a driver, opening the device gives ENXIO. A sandbox that hid or forbade it would give another error.
mknod -m 666 /dev/nvidiactl c 195 255
drop_in "ExecStartPre=sh -c 'true 3<>/dev/nvidiactl; touch /etc/x /home/alice/x; true'" WatchdogSec=20s RestartSec=1s
expect "it starts with a drop-in" systemctl start gpuwhy
await "the sandbox lets /dev/nvidiactl through" mentions 'nvidiactl: No such device or address' journal
await "and keeps /etc read-only" mentions '/etc/x.: Read-only file system' journal

daemon=$(property MainPID)
for _ in 1 2 3; do
  pinged=$(property WatchdogTimestampMonotonic)
  await "it pings the watchdog" not prints "$pinged" property WatchdogTimestampMonotonic
done
expect "and is left running" prints "$daemon" property MainPID
kill -STOP "$daemon"
await "the watchdog ends a daemon that hangs" mentions 'Watchdog timeout' journal
await "systemd starts another" prints 1 property NRestarts
await "which becomes active" is_active

echo '[sinks.typo' >/etc/gpuwhy/typo.toml
expect "a bad config fails a restart" not systemctl restart gpuwhy
await "and is not tried again" prints failed property SubState
rm /etc/gpuwhy/typo.toml
expect "the .deb is purged" dpkg --purge gpuwhy
