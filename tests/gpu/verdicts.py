"""Decides whether each check passed. Nothing here needs a GPU, a daemon or a clock."""

import json
import statistics
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import launches
from launches import Launches, Record

UNSEEN = "gpuwhy saw no launch from the job (is this the host's pid namespace?)"


@dataclass(frozen=True)
class Verdict:
    check: str
    passed: bool
    detail: str
    evidence: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Truth:
    """The right answer to a fault."""

    cause: str
    # What the chain must mention, such as a function on a stack.
    evidence: str = ""
    symptoms: Collection[str] = ("slowdown", "stall")


def counts(
    workload: str, layer: str, traced: Launches, profiled: Launches, *, uses_cublas: bool
) -> Verdict:
    """One layer's launches must equal the profiler's.

    cuBLAS has a static runtime of its own, whose launches the profiler sees and probes on libcudart
    cannot. So with cuBLAS, the runtime layer may fall short on kernels. The driver layer may not.
    """
    kernel, graph = f"{layer} kernel", f"{layer} graph"
    passed = traced[graph] == profiled[graph] and traced[kernel] == profiled[kernel]
    detail = f"kernels {traced[kernel]} of {profiled[kernel]}"
    detail += f", graphs {traced[graph]} of {profiled[graph]}"
    if profiled[kernel] + profiled[graph] == 0:
        passed, detail = False, "torch.profiler saw no launch (is CUPTI there?)"
    elif layer == "runtime" and uses_cublas and 0 < traced[kernel] < profiled[kernel]:
        passed = traced[graph] == profiled[graph]
        detail += " (cuBLAS has a runtime of its own)"
    evidence = {"gpuwhy": dict(traced), "profiler": dict(profiled)}
    return Verdict(f"counts: {workload}, {layer}", passed, detail, evidence)


def cost(
    workload: str, mode: str, traced_s: Sequence[float], untraced_s: Sequence[float], *, seen: bool
) -> Verdict:
    """Step times are reported, not judged. This fails only if the traced runs were not traced."""
    ratios = [on / off for on, off in zip(traced_s, untraced_s, strict=True)]
    ratio = statistics.median(ratios)
    detail = (
        f"{ratio:.3f} times untraced ({min(ratios):.3f} to {max(ratios):.3f}), "
        f"of {statistics.median(untraced_s) * 1000:.2f} ms a step"
    )
    evidence = {"ratio": ratio, "traced_s": traced_s, "untraced_s": untraced_s}
    return Verdict(f"step time: {workload}, {mode}", seen, detail if seen else UNSEEN, evidence)


def healthy(
    workload: str, records: Sequence[Record], pid: int, workers: Collection[int]
) -> Verdict:
    """Silence counts only if the job was being watched."""
    check = f"healthy: {workload}"
    if alarms := _alarms(records, {pid, *workers}):
        return Verdict(check, False, _describe(alarms[0]), {"chains": alarms})
    if not launches.traced(records, pid).total():
        return Verdict(check, False, UNSEEN)
    return Verdict(check, True, "no chain above info")


def hog_named(records: Sequence[Record], pid: int, hog_pid: int, planted_at: float) -> Verdict:
    """`planted_at` is in seconds since the epoch."""
    check = "hog: eager"
    alarms = _alarms(records, {pid})
    for chain in alarms:
        if chain["cause"] == "cpu_contention" and chain.get("culprit", {}).get("pid") == hog_pid:
            delay = _seconds_after(planted_at, chain)
            return Verdict(
                check, True, f"named after {delay:.1f} s", {"delay_s": delay, "chains": alarms}
            )
    detail = f"not named; {_describe(alarms[0])}" if alarms else "no chain above info"
    return Verdict(check, False, detail, {"hog_pid": hog_pid, "chains": alarms})


def fault_named(
    fault: str, truth: Truth, records: Sequence[Record], pid: int, answer: Mapping[str, float]
) -> Verdict:
    """The incident that lost the most must close with the right answer. `answer` is the job's."""
    check, alarms = f"fault: {fault}", _alarms(records, {pid})
    evidence = {**answer, "chains": alarms}
    closed = [chain for chain in alarms if chain["state"] == "closed"]
    if not closed:
        slowness = answer["step_s"] / answer["usual_s"]
        return Verdict(check, False, f"no alarm, at {slowness:.1f} times the step time", evidence)
    last = max(closed, key=lambda chain: chain["lost_ms"])
    is_right = last["symptom"] in truth.symptoms and last["cause"] == truth.cause
    if not is_right or truth.evidence not in json.dumps(last):
        return Verdict(check, False, _describe(last), evidence)
    first = next(chain for chain in alarms if chain["cause"] == truth.cause)
    delay = _seconds_after(answer["planted_at"], first)
    return Verdict(check, True, f"{truth.cause} after {delay:.1f} s", evidence)


def memory_total(allocator: str, records: Sequence[Record], pid: int, reserved: int) -> Verdict:
    """The driver's live bytes on the device must equal what PyTorch has reserved."""
    totals = [
        record
        for record in records
        if record["kind"] == "gpu_memory"
        and (record["process"]["pid"], record["api"], record["memory"]) == (pid, "driver", "device")
    ]
    live = sum({record.get("device"): record["live_bytes"] for record in totals}.values())
    detail = f"{live} live bytes of {reserved} reserved"
    return Verdict(f"memory: {allocator}", 0 < live == reserved, detail, {"last": totals[-1:]})


def oom_explained(allocator: str, records: Sequence[Record], pid: int, held: int) -> Verdict:
    """One incident must name the two functions of oom.py, and the bytes that the first holds."""
    check = f"oom: {allocator}"
    chains = [chain for chain in _alarms(records, {pid}) if chain["symptom"] == "gpu_oom"]
    incidents = len({chain["incident"] for chain in chains})
    if incidents != 1:
        return Verdict(check, False, f"{incidents} gpu_oom incidents", {"chains": chains})

    def bytes_at(state: str, function: str) -> int:
        return sum(
            link.get("bytes", 0)
            for link in chains[0]["links"]
            if link["state"] == state
            and any(frame["function"] == function for frame in link.get("stack", []))
        )

    passed = bytes_at("refused", "ask_too_much") > 0 and bytes_at("holding", "hold_weights") >= held
    return Verdict(check, passed, chains[0]["summary"], {"chains": chains})


def _alarms(records: Sequence[Record], pids: Collection[int]) -> list[Record]:
    return [
        record
        for record in records
        if record["kind"] == "chain"
        and record["process"]["pid"] in pids
        and record["severity"] != "info"
    ]


def _seconds_after(start: float, chain: Record) -> float:
    # Before 3.11, Python does not read the Z.
    return datetime.fromisoformat(chain["time"].replace("Z", "+00:00")).timestamp() - start


def _describe(chain: Record) -> str:
    return f"{chain['symptom']} by {chain['cause']}: {chain['summary']}"
