# shellcheck shell=sh
# Steps that the guests share. Emulation has no steady pace, so each waits for a condition and none is timed.
# A guest defines `explain`, which prints what helps after a failure.

fail() {
  echo "FAILED: $*"
  explain || true
  exit 1
}

# expect WHAT COMMAND...
expect() {
  what=$1
  shift
  "$@" >/tmp/output 2>&1 || fail "$what: $(cat /tmp/output)"
  echo "ok: $what"
}

# await WHAT COMMAND...
await() {
  what=$1
  shift
  give_up=$(($(date +%s) + 240))
  until "$@" >/tmp/output 2>&1; do
    [ "$(date +%s)" -lt "$give_up" ] || fail "$what: $(cat /tmp/output)"
    sleep 1
  done
  echo "ok: $what"
}

not() { ! "$@"; }

# prints TEXT COMMAND...: whether that is all that it prints.
prints() {
  wanted=$1
  shift
  got=$("$@") || true
  echo "got '$got', wanted '$wanted'"
  [ "$got" = "$wanted" ]
}

# mentions PATTERN COMMAND...
mentions() {
  pattern=$1
  shift
  "$@" >/tmp/mentions 2>&1 || true
  grep -E -- "$pattern" /tmp/mentions || ! cat /tmp/mentions
}

# has_record FILE KIND CONDITION. The last line may be half written. In jq 1.6, a `?` inside `any` spoils its answer.
has_record() { grep "\"kind\":\"$2\"" "$1" | jq -enR "[inputs | fromjson?] | any($3)"; }

# start_job SIMULATOR [COMMAND...]: sets `job` to the pid of a paused trainer on CPU 1, which COMMAND runs.
start_job() {
  simulator=$1
  shift
  rm -f /tmp/orders /tmp/job
  mkfifo /tmp/orders
  "$@" "$simulator/job" --name trainer --cpu 1 --api runtime --launches 1 --host-us 100000 --blocking-sync \
    --paused --print-steps </tmp/orders >/tmp/job 2>&1 &
  job=$!
  exec 3>/tmp/orders
  await "the job starts" grep -q '"ready"' /tmp/job
}

tell_job() { echo "$*" >&3; }

has_stepped() { [ "$(grep -c '"step"' /tmp/job)" -ge "$1" ]; }

stop_job() {
  tell_job quit
  exec 3>&-
  wait "$job" || fail "the job ended with status $?: $(tail -n 3 /tmp/job)"
}

# plant_hog SIMULATOR CHAINS: keeps a hog on the job's CPU until a chain names it.
plant_hog() {
  await "the job has a baseline" has_stepped 100
  "$1/hog" --name backup --cpu 1 --threads 4 --seconds 300 >/dev/null 3>&- &
  hog=$!
  await "a chain blames the hog" has_record "$2" chain \
    ".process.pid == $job and .symptom == \"slowdown\" and .cause == \"cpu_contention\"
     and .culprit == {pid: $hog, comm: \"backup\"} and .explained_ms > .lost_ms / 2"
  kill "$hog"
  wait "$hog" 2>/dev/null || true
}

# expect_named_stack RECORDS
expect_named_stack() {
  tell_job churn-every 1
  await "an allocation has a named stack" has_record "$1" cuda_call \
    ".process.pid == $job and .class == \"alloc\" and any((.stack // [])[]; .function == \"borrow_scratch\" and .line > 0)"
  tell_job churn-every 0
}

# expect_gpu_records STATE RECORDS
expect_gpu_records() {
  printf '0 uuid GPU-simulated\n0 temperature 61\n0 compute %s 1073741824\n' "$job" >"$1.new"
  mv "$1.new" "$1"
  await "the simulated NVML gives a record of the job" has_record "$2" gpu_process \
    ".process.pid == $job and .uuid == \"GPU-simulated\" and .memory_used_bytes == 1073741824"
}
