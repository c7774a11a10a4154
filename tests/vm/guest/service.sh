# shellcheck shell=sh
# Steps that the guests with systemd share.
# shellcheck source=tests/vm/guest/lib.sh
. /test/lib.sh

chains=/var/log/gpuwhy/chains.jsonl
records=/var/log/gpuwhy/site.jsonl

journal() { journalctl --boot --unit gpuwhy --output cat --no-pager; }

explain() {
  journal | grep -v '^  ' | tail -n 60
  tail -n 2 "$chains"
  grep -s '"class":"alloc"' "$records" | head -n 2
}

property() { systemctl show --value --property "$1" gpuwhy; }

is_active() { prints active property ActiveState; }

is_enabled() { [ -L /etc/systemd/system/multi-user.target.wants/gpuwhy.service ]; }

expect_no_reload() { expect "systemd has not reloaded" prints 1 grep -c '' /run/unit-loads; }

# expect_restart WHAT COMMAND...: leaves what the command printed in /tmp/said.
expect_restart() {
  before=$(property MainPID)
  expect "$@"
  cp /tmp/output /tmp/said
  expect "the service is active" is_active
  expect "in a new process" not prints "$before" property MainPID
}

expect_gone() {
  expect "the daemon is gone" not grep -sx gpuwhy /proc/[0-9]*/comm
  expect "the service is not enabled" not is_enabled
  expect "the binary and the unit are gone" prints "" find /usr -name gpuwhy.service -o -path '*/bin/gpuwhy'
}

start_private_job() {
  start_job /home/alice/venv setpriv --reuid alice --regid alice --clear-groups env SLURM_JOB_ID=8812
}

await_probes() {
  await "its private driver is probed" mentions "probing .* /home/alice/venv/libcuda.so.1 in .* \($job\)" journal
  await "its private runtime is probed" mentions "probing .* /home/alice/venv/libcudart.so.13 in .* \($job\)" journal
}

# add_site_config: a second file, with a sink for `records`.
add_site_config() {
  printf '[sinks.site]\ntype = "file"\ninputs = ["stacks", "gpu"]\npath = "%s"\n' "$records" >/etc/gpuwhy/site.toml
}
