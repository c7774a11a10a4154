# shellcheck shell=sh
# On a kernel that is too old: the message names what is missing.
# shellcheck source=tests/vm/guest/lib.sh
. /test/lib.sh

explain() { cat /tmp/log; }

for command in "run --duration 1s" check; do
  status=0
  # shellcheck disable=SC2086 # Two words and more.
  gpuwhy $command >/tmp/log 2>&1 || status=$?
  expect "'gpuwhy $command' exits with status 1" [ "$status" = 1 ]
  expect "it names what is missing" grep 'lacks eBPF attach cookies' /tmp/log
  expect "it names the fix" grep 'Linux 5.15 or later' /tmp/log
done
