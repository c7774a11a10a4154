#!/usr/bin/env bash
# Checks the simulator's programs, and the libraries' symbols. Usage: programs.sh BUILD_DIR
set -euo pipefail

out=$1
passed=0

fail() {
    echo "$0: $*" >&2
    exit 1
}

# expect PATTERN INPUT PROGRAM [ARG...]: the output and exit status, joined in one line, match.
expect() {
    local pattern=$1 input=$2 program=$3 output status=0
    shift 3
    output=$(timeout 60 "$out/$program" "$@" 2>&1 < <(printf '%b' "$input")) || status=$?
    output="${output//$'\n'/ } status=$status"
    [[ $output =~ $pattern ]] || fail "$program $*: expected /$pattern/ in: $output"
    passed=$((passed + 1))
}

for library in libcuda.so.1 libcudart.so.13; do
    shared=$(nm -D --defined-only "$out/$library" | awk '$2 == "T" && seen[$1]++ { print $3 }')
    [[ -z $shared ]] || fail "$library: these share an address with another export: $shared"
    passed=$((passed + 1))
done

quick=(--steps 3 --launches 9 --kernel-us 20 --host-us 100)
for api in driver runtime; do
    for wait in stream event context copy poll; do
        expect '"steps":3,"launches":27,"graph_launches":0,"waits":9,.*status=0' '' \
            job "${quick[@]}" --api "$api" --wait "$wait" --waits 3
    done
    expect '"launches":9,"graph_launches":6,"waits":6,.*status=0' '' \
        job "${quick[@]}" --api "$api" --graph --waits 2 --launcher-thread --blocking-sync
done
expect '"loader_pid".*"step":3,.*"waits":0,.*status=0' '' job "${quick[@]}" --waits 0 --print-steps \
    --loader-us 100 --idle-threads 2 --jitter 50 --warmup-steps 1 --warmup-factor 1.5

# At least 0.1 s, and however much more.
slow='"seconds":(0\.[1-9]|[1-9])'
for command in 'kernel-us 4000' 'host-us 40000' 'sleep-us 40000' 'once '{kernel,sleep,poll}'-ms 100'; do
    expect "\"ack\",\"step\":0,.*$slow" "$command\ngo\n" job "${quick[@]}" --paused
done
helpers=(--loaders 2 --loader-us 100 --relays 'futex,pipe,socket,poll,child' --logger)
for command in {step,producer,logger}' '{burn,sleep}' 40000' 'once compile-ms 100' 'once free-pinned-ms 100'; do
    expect "$slow.*status=0" "$command\ngo\n" job "${quick[@]}" "${helpers[@]}" --paused
done
expect 'status=135' 'step bus 1\ngo\n' job "${quick[@]}" --paused
expect 'child last.*status=2' '' job --relays child,pipe
expect '"error".*"ack".*"done","steps":0,.*status=0' 'faster\nquit\n' job --paused
expect '"done".*status=0' '' job
expect 'unknown option.*status=2' '' job --speed 3
expect 'takes stream\|event.*status=2' '' job --wait forever
expect 'takes a number.*status=2' '' job --launches -1
expect 'needs a value.*status=2' '' hog --cpu
expect '"ready".*"mono_ns".*status=0' '' hog --seconds 1

open="open $out/libcudart.so\n"
expect '"result":0,"errors":0,"out":[1-9].*"result":1,"errors":2,' \
    "${open}call cudaMalloc 1 out 4096\ncall cudaFree 3 last\n" caller
expect '"result":400,"errors":40,' "${open}threads 4 cuEventQuery 10\n" caller
expect '"result":600,' \
    "${open}call cuLaunchKernel 1 0 1 1 1 1 1 1 0 0 kernel-ns=3600000000000\ncall cuStreamQuery 1\n" caller
expect '"ok","pid":' "${open}fork 1 cuInit 5\n" caller
expect 'no open library has cuInit' "${open}close\ncall cuInit 1\n" caller
expect '"ready".*"ready".*"ok".*status=7' 'exec\nexit 7\n' caller
expect '^[^ ]*( \{"event":"ok"[^ ]*){5} status=0' \
    "map $out/job\nname 1b5b324aff\nsleep 1\nburn 1\ntouch 1\n" caller
expect 'not a command: .u0022.u00ff"' '"\xff\n' caller

echo "simulator programs: $passed checks passed"
