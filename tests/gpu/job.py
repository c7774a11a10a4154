"""Runs one PyTorch workload as told on stdin, and answers each line with one of JSON.

steps N      runs N steps
seconds S    runs steps for S seconds
profile N    runs N steps under torch.profiler, and gives its launch counts
fault F S    runs steps for S seconds, and for S more with the fault F of faults.py
"""

import argparse
import json
import multiprocessing
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch

import faults
import launches
from workloads import BUILDERS, Step

WARMUP_STEPS = 20


def run_steps(step: Step, count: int) -> dict[str, Any]:
    for _ in range(count):
        step()
    return {"steps": count}


def run_for(step: Step, seconds: float) -> dict[str, Any]:
    start = time.perf_counter()
    count, elapsed = 0, 0.0
    while elapsed < seconds:
        step()
        count += 1
        elapsed = time.perf_counter() - start
    return {"steps": count, "step_s": elapsed / count}


def profile(step: Step, count: int) -> dict[str, Any]:
    with torch.profiler.profile() as profiler:
        run_steps(step, count)
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace.json")
        profiler.export_chrome_trace(str(trace))
        events = json.loads(trace.read_text(errors="replace"))["traceEvents"]
    return {"launches": launches.profiled(events)}


def run_with_fault(step: Step, name: str, seconds: float) -> dict[str, Any]:
    usual_s = run_for(step, seconds)["step_s"]
    planted_at = time.time()
    chore = faults.ALL[name](usual_s)
    faulty = run_for(lambda: (chore(), step()), seconds)
    return {"planted_at": planted_at, "usual_s": usual_s, **faulty}


def obey(step: Step, line: str) -> dict[str, Any]:
    match line.split():
        case ["steps", count]:
            return run_steps(step, int(count))
        case ["seconds", seconds]:
            return run_for(step, float(seconds))
        case ["profile", count]:
            return profile(step, int(count))
        case ["fault", name, seconds]:
            return run_with_fault(step, name, float(seconds))
    raise ValueError(f"not a command: {line!r}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("workload", choices=BUILDERS)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    arguments = parser.parse_args()

    # Libraries print too, so the answers get the real stdout to themselves.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    torch.manual_seed(0)
    torch.set_num_threads(1)
    step = BUILDERS[arguments.workload](arguments.device)
    run_steps(step, WARMUP_STEPS)
    ready = {
        "pid": os.getpid(),
        "workers": [child.pid for child in multiprocessing.active_children()],
        "torch": torch.__version__,
        "device": torch.cuda.get_device_name() if arguments.device == "cuda" else "cpu",
    }
    print(json.dumps(ready), file=answers)
    for line in sys.stdin:
        print(json.dumps(obey(step, line)), file=answers)


if __name__ == "__main__":
    main()
