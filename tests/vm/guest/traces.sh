# shellcheck shell=sh
# On a kernel that is supported: every program loads, and what each kind of program sees is right.
# shellcheck source=tests/vm/guest/lib.sh
. /test/lib.sh

explain() {
  tail -n 30 /tmp/log /tmp/chains || true
  ! grep -q 'rejects the program' /tmp/log || gpuwhy run --log-level debug --duration 1s 2>&1 | tail -n 40
}

is_running() {
  grep -q 'is running' /tmp/log && return
  kill -0 "$daemon" || fail "the daemon did not start" >/dev/console
  return 1
}

# The kernel cuts names to 15 bytes. Functions that the programs call have mangled names, and are left out.
loaded_programs() { sed -n 's/.* bpf_prog_[0-9a-f]*_\([a-z][a-z_]*\).*/\1/p' /proc/kallsyms | sort; }

launches() {
  jq -n "[inputs | select(.kind == \"cuda_calls\" and .function == \"$1\") | .calls] | add" /tmp/records
}

echo '0 uuid GPU-simulated' >/tmp/nvml
SIM_NVML_STATE=/tmp/nvml gpuwhy run --config /test/kernel.toml 2>/tmp/log &
daemon=$!
await "the daemon starts" is_running
expect "all $(wc -l </test/programs) programs are loaded" prints "$(cut -c 1-15 /test/programs | sort)" loaded_programs
if [ "$LINKS" = single ]; then
  expect "it falls back to single probes" grep 'using single probes' /tmp/log
else
  expect "it uses uprobe_multi links" not grep 'using single probes' /tmp/log
fi

start_job /sim
await "the driver is probed" grep "probing .*/libcuda.so.1 in .* ($job)" /tmp/log
await "the runtime is probed" grep "probing .*/libcudart.so.13 in .* ($job)" /tmp/log
tell_job go
plant_hog /sim /tmp/chains

echo +cpu >/sys/fs/cgroup/cgroup.subtree_control
mkdir /sys/fs/cgroup/job
echo "$job" >/sys/fs/cgroup/job/cgroup.procs
echo '20000 100000' >/sys/fs/cgroup/job/cpu.max
await "a chain blames a cgroup v2 quota" has_record /tmp/chains chain ".process.pid == $job and .cause == \"cpu_quota\""
echo max >/sys/fs/cgroup/job/cpu.max

expect_named_stack /tmp/records
expect_gpu_records /tmp/nvml /tmp/records
stop_job
await "the job's exit is seen" has_record /tmp/records process_event \
  ".process.pid == $job and .event == \"exit\" and .exit_code == 0"

kill "$daemon"
wait "$daemon" || fail "the daemon ended with status $?"
made=$(jq 'select(.event == "done") | .launches' /tmp/job)
expect "all $made launches are counted in the runtime" prints "$made" launches cudaLaunchKernel
expect "and in the driver" prints "$made" launches cuLaunchKernel
await "no program stays in the kernel" prints "" loaded_programs
cat /tmp/log
