# shellcheck shell=sh
# The first boot: the .deb is installed, diagnoses a job with its default config, and is reloaded.
# shellcheck source=tests/vm/guest/service.sh
. /test/service.sh

echo "note: $(systemctl --version | head -n 1) on Linux $(uname -r)"
useradd --create-home alice
cp -r /test/sim /home/alice/venv
chown -R alice: /home/alice
chmod -R go= /home/alice
cp /test/sim/nvml/libnvidia-ml.so.1 /usr/lib/x86_64-linux-gnu
mkdir /etc/gpuwhy
echo SIM_NVML_STATE=/var/log/gpuwhy/nvml >/etc/gpuwhy/environment
install -D -m 644 /dev/stdin /var/log/gpuwhy/nvml <<END
0 uuid GPU-simulated
END

expect "the .deb states its glibc" mentions 'libc6 \(>= 2\.[0-9]+\)' dpkg-deb --field /test/1/*.deb Depends
expect "it installs" dpkg --install /test/1/*.deb
expect "the service is active" is_active
expect "and enabled" is_enabled
expect "systemd asks for no reload" prints no property NeedDaemonReload
daemon=$(property MainPID)
expect "the daemon has its own user" grep -x "Uid:\(.$(id -u gpuwhy)\)\{4\}" "/proc/$daemon/status"
expect "and three capabilities" grep -x 'CapEff:.0000000000280004' "/proc/$daemon/status"
expect "its memory is capped" prints 1073741824 cat /sys/fs/cgroup/system.slice/gpuwhy.service/memory.max
expect "the sandbox is rated under 5.0" systemd-analyze security --threshold 49 gpuwhy
echo "note: $(grep -o 'Overall exposure.*[0-9]' /tmp/output)"
expect "systemd finds no fault in the unit" prints "" sh -c 'systemd-analyze verify gpuwhy.service 2>&1'
expect "the manual is found" mentions 'validate' man gpuwhy
expect "bash gets completions" mentions '^complete .* gpuwhy$' \
  bash -c '. /usr/share/bash-completion/completions/gpuwhy && complete -p gpuwhy'

expect "the user cannot read the job's libraries by itself" \
  mentions 'Permission denied' setpriv --reuid gpuwhy --regid gpuwhy --clear-groups ls /home/alice/venv
start_private_job
await_probes
tell_job go
plant_hog /test/sim "$chains"
expect "it has the job's identity" has_record "$chains" chain '.process | .user == "alice" and .job == "slurm:8812"'
await "the journal has the chain" mentions "cpu_contention by backup \(pid $hog\)" journal
await "Prometheus can scrape the incident" mentions '^gpuwhy_incidents.*cpu_contention' curl -sS http://127.0.0.1:9464/metrics

useradd --groups gpuwhy bob
as_bob() { setpriv --reuid bob --regid bob --init-groups gpuwhy "$@"; }
await "a member of its group can explain it" mentions "cpu_contention by backup \(pid $hog\)" as_bob explain --since 1h
await "and watch it" mentions "$job +trainer +slurm:8812" as_bob top --count 1
expect "and write a report" as_bob explain --job 8812 --html /tmp/report.html
for command in explain top; do
  expect "another user cannot use $command" \
    mentions 'use sudo' setpriv --reuid alice --regid alice --clear-groups gpuwhy "$command"
done

expect "its user can label it" setpriv --reuid alice --regid alice --clear-groups gpuwhy annotate --pid "$job" run=7

add_site_config
expect "a second config file is reloaded" systemctl reload gpuwhy
await "the daemon says so" mentions 'SIGHUP: reloaded' journal
expect_named_stack "$records"
expect_gpu_records /var/log/gpuwhy/nvml "$records"

echo '[sinks.typo' >/etc/gpuwhy/typo.toml
expect "a bad config fails the reload" not systemctl reload gpuwhy
await "the journal says where" mentions 'typo.toml:1' journal
rm /etc/gpuwhy/typo.toml
expect "the same daemon still runs" prints "$daemon" property MainPID
stop_job
await "and still traces" has_record "$records" process_event ".process.pid == $job and .event == \"exit\""
echo "note: the service takes $(($(property MemoryCurrent) >> 20)) MiB"
expect_no_reload
