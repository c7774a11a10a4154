"""The scenarios: what runs, in which order, and for how long."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial

import launches
import verdicts
from launches import Launches, Record
from remote import Job, running_job
from rig import CheckError, Rig, expect_clean_exit
from tracing import ATTACH_S, tracing
from verdicts import Truth, Verdict

TRAINING = ("eager", "graph", "dataloader")
MODES = ("untraced", "default", "budget off")

COUNTED_STEPS = 100
REPEATS = 5
SETTLE_S, TIMED_S = 0.5, 2
HEALTHY_S = 15
BASELINE_S, HOG_S, RECOVERY_S = 6, 5, 4
# Well over the second in which a retry may come.
OOM_VERDICT_S = 3
FAULT_S, HANG_AFTER_S = 5, 4

# For each fault of faults.py, its workload and the right answer.
FAULTS = {
    "slow_function": ("eager", Truth("host_code", "tokenize_batch")),
    "sleep": ("graph", Truth("sleep", "back_off")),
    "gil": ("eager", Truth("lock_contention", "the GIL")),
    "slow_loader": ("dataloader", Truth("input_starvation", "augment")),
    "read_in_loop": ("elementwise", Truth("hidden_sync", "log_loss")),
    "slower_kernels": ("eager", Truth("device")),
    "endless_kernel": ("eager", Truth("device", "threads", symptoms=("hang",))),
}


def counts(rig: Rig, workload: str) -> Iterator[Verdict]:
    """One process does the same work twice, so that neither tool disturbs the other."""
    with running_job(rig, workload) as job:
        with tracing(rig, every_call=True) as records:
            job.ask(f"steps {COUNTED_STEPS}")
        profiled = Launches(job.ask(f"profile {COUNTED_STEPS}")["launches"])
    traced = launches.traced(records, job.pid)
    for layer in ("driver", "runtime"):
        yield verdicts.counts(workload, layer, traced, profiled, uses_cublas=workload in TRAINING)


def step_time(rig: Rig) -> Iterator[Verdict]:
    """The same processes are timed in every mode, in rotating order, so that drift cancels out."""
    times: dict[tuple[str, str], list[float]] = defaultdict(list)
    unseen: set[tuple[str, str]] = set()
    with ExitStack() as stack:
        jobs = [stack.enter_context(running_job(rig, workload)) for workload in TRAINING]
        for repeat in range(REPEATS):
            first = repeat % len(MODES)
            for mode in MODES[first:] + MODES[:first]:
                with _in_mode(rig, mode) as records:
                    for job in jobs:
                        times[job.workload, mode].append(_time_step(job))
                unseen |= {
                    (job.workload, mode)
                    for job in jobs
                    if not launches.traced(records, job.pid).total()
                }
    for workload in TRAINING:
        for mode in MODES[1:]:
            traced, untraced = times[workload, mode], times[workload, "untraced"]
            yield verdicts.cost(
                workload, mode, traced, untraced, seen=(workload, mode) not in unseen
            )


def _in_mode(rig: Rig, mode: str) -> AbstractContextManager[list[Record]]:
    if mode == "untraced":
        return nullcontext([])
    return tracing(rig, every_call=mode == "budget off")


def _time_step(job: Job) -> float:
    job.ask(f"seconds {SETTLE_S}")
    return float(job.ask(f"seconds {TIMED_S}")["step_s"])


def healthy(rig: Rig, workload: str) -> Iterator[Verdict]:
    """The daemon starts first, so it also sees the job load, warm up and exit."""
    with tracing(rig) as records, running_job(rig, workload) as job:
        job.ask(f"seconds {HEALTHY_S}")
    yield verdicts.healthy(workload, records, job.pid, job.workers)


def hog(rig: Rig) -> Iterator[Verdict]:
    cpu = max(os.sched_getaffinity(0))
    with running_job(rig, "eager") as job:
        job.pin(cpu)
        with tracing(rig, record=True) as records:
            job.tell(f"seconds {BASELINE_S + HOG_S + RECOVERY_S}")
            time.sleep(BASELINE_S)
            planted_at = time.time()
            with rig.start_script("hog.py", str(cpu), str(HOG_S)) as planted:
                expect_clean_exit(planted, "the hog", HOG_S + 30)
            job.answer()
    yield verdicts.hog_named(records, job.pid, planted.pid, planted_at)


def fault(rig: Rig, name: str) -> Iterator[Verdict]:
    workload, truth = FAULTS[name]
    with running_job(rig, workload) as job, tracing(rig, hang_after_s=HANG_AFTER_S) as records:
        answer = job.ask(f"fault {name} {FAULT_S}")
    yield verdicts.fault_named(name, truth, records, job.pid, answer)


def oom(rig: Rig, allocator: str) -> Iterator[Verdict]:
    """The daemon stops before the job, so that its last totals have what the job still holds."""
    with ExitStack() as stack, tracing(rig, every_call=True) as records:
        job = Job(allocator, stack.enter_context(rig.start_script("oom.py", allocator)))
        time.sleep(ATTACH_S)
        truth = job.ask("go")
        time.sleep(OOM_VERDICT_S)
    if not truth["failed"]:
        raise CheckError("PyTorch did not run out of memory")
    yield verdicts.memory_total(allocator, records, job.pid, truth["reserved"])
    yield verdicts.oom_explained(allocator, records, job.pid, truth["held"])


# The longest comes last, so that a host too slow for the time limit loses only that one.
ALL: dict[str, Callable[[Rig], Iterator[Verdict]]] = {
    **{f"counts: {name}": partial(counts, workload=name) for name in ("elementwise", *TRAINING)},
    **{f"healthy: {name}": partial(healthy, workload=name) for name in TRAINING},
    "hog: eager": hog,
    **{f"fault: {name}": partial(fault, name=name) for name in FAULTS},
    **{f"oom: {name}": partial(oom, allocator=name) for name in ("plain", "expandable")},
    "step time": step_time,
}
