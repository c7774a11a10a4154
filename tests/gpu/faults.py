"""Faults that a job brings on itself.

Each takes the usual step time, and gives what every step is to do first.
"""

import threading
import time
from collections.abc import Callable

import torch

import workloads
from workloads import Step

# How many usual steps' worth of time a fault adds to each.
STRENGTH = 3
HANG_S = 8


def slow_function(step_s: float) -> Step:
    def tokenize_batch() -> None:
        workloads.burn(STRENGTH * step_s)

    return tokenize_batch


def sleep(step_s: float) -> Step:
    def back_off() -> None:
        time.sleep(STRENGTH * step_s)

    return back_off


def gil(_step_s: float) -> Step:
    def detokenize() -> None:
        while True:
            sum(range(200))

    threading.Thread(target=detokenize, daemon=True).start()
    return lambda: None


def slow_loader(step_s: float) -> Step:
    workloads.batch_s.value = (1 + STRENGTH) * step_s * workloads.WORKERS
    return lambda: None


def read_in_loop(_step_s: float) -> Step:
    workloads.logs_loss.set()
    return lambda: None


def _spin_on_device(seconds: float) -> None:
    """Roughly, since the clock is taken to be 1.5 GHz."""
    torch.cuda._sleep(int(seconds * 1.5e9))


def slower_kernels(step_s: float) -> Step:
    return lambda: _spin_on_device((1 + STRENGTH) * step_s)


def endless_kernel(_step_s: float) -> Step:
    _spin_on_device(HANG_S)
    return lambda: None


ALL: dict[str, Callable[[float], Step]] = {
    fault.__name__: fault
    for fault in (
        slow_function,
        sleep,
        gil,
        slow_loader,
        read_in_loop,
        slower_kernels,
        endless_kernel,
    )
}
