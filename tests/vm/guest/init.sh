#!/usr/bin/busybox sh
# shellcheck shell=sh
# The first process of a machine without systemd. Its argument is the script to run.
export PATH=/usr/bin
/usr/bin/busybox --install -s /usr/bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t cgroup2 cgroup2 /sys/fs/cgroup
echo
echo "note: Linux $(uname -rm)"
# CPU 1 is the job's.
taskset -c 0 sh -eu "/test/$1" && echo "all passed"
reboot -f
