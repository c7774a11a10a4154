"""A Python training loop on the simulated driver, with the commands and lines of `job`.

`go` starts it, and `quit` or the end of stdin ends it.
Any other line sets a figure, as in `gil-threads 2`.
"""

import argparse
import ctypes
import gc
import itertools
import json
import multiprocessing
import os
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

LAUNCHES = 10
settings = {"gc-every": 0, "gil-threads": 0}
# What a loader's workers spend on a batch, in microseconds.
worker_us = multiprocessing.RawValue("q", 0)


def report(event: str, **fields: int) -> None:
    os.write(
        1, json.dumps({"event": event, "mono_ns": time.monotonic_ns(), **fields}).encode() + b"\n"
    )


def burn(seconds: float) -> None:
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(200))


def rename(name: bytes) -> None:
    set_name = 15
    ctypes.CDLL(None).prctl(set_name, name, 0, 0, 0)


def detokenize(cpu: int) -> None:
    os.sched_setaffinity(0, {cpu})
    rename(b"detokenizer")
    while True:
        sum(range(200))


def augment(index: int) -> int:
    burn(worker_us.value / 1e6)
    return index


class Rows:
    def __len__(self) -> int:
        return 1_000_000

    def __getitem__(self, index: int) -> int:
        return augment(index)


def torch_batches(workers: int, cpu: int) -> Iterator[object]:
    from torch.utils.data import DataLoader

    def pin(_worker: int) -> None:
        os.sched_setaffinity(0, {cpu})

    warnings.filterwarnings("ignore", "This DataLoader will create")
    batches = iter(DataLoader(Rows(), num_workers=workers, worker_init_fn=pin))
    next(batches)
    return batches


def obey(started: threading.Event) -> None:
    for line in sys.stdin:
        name, _, value = line.strip().partition(" ")
        if name == "quit":
            break
        if name == "go":
            started.set()
        elif name == "worker-us":
            worker_us.value = int(value)
        else:
            settings[name] = int(value)
    for child in multiprocessing.active_children():
        child.terminate()
    os._exit(0)


class UniqueId(ctypes.Structure):
    _fields_ = (("path", ctypes.c_char * 128),)


def collect_garbage() -> None:
    gc.collect()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the simulator was built")
    parser.add_argument("--cpu", type=int, required=True)
    parser.add_argument("--host-us", type=int, required=True)
    parser.add_argument("--objects", type=int, default=0, help="how many lists it keeps")
    parser.add_argument("--workers", type=int, default=0, help="of a PyTorch DataLoader")
    parser.add_argument(
        "--loader-cpu", type=int, help="for the workers, and for threads that take the GIL"
    )
    parser.add_argument("--world", type=os.fsencode, help="as for `job`, with --rank and --ranks")
    parser.add_argument("--rank", type=int)
    parser.add_argument("--ranks", type=int)
    arguments = parser.parse_args()
    os.sched_setaffinity(0, {arguments.cpu})
    gc.disable()
    kept = [[index] for index in range(arguments.objects)]
    cuda = ctypes.CDLL(str(arguments.folder / "libcuda.so.1"))
    nccl = ctypes.CDLL(str(arguments.folder / "libnccl.so.2")) if arguments.world else None
    batches = (
        torch_batches(arguments.workers, arguments.loader_cpu)
        if arguments.workers
        else itertools.count()
    )
    kernel = ctypes.pointer(ctypes.pointer(ctypes.c_uint64(arguments.host_us * 500 // LAUNCHES)))
    started, rivals = threading.Event(), 0
    threading.Thread(target=obey, args=(started,), daemon=True).start()
    report("ready", pid=os.getpid(), objects=len(kept))
    started.wait()
    comm = ctypes.c_void_p()
    if nccl:
        world = UniqueId(arguments.world)
        nccl.ncclCommInitRank(ctypes.byref(comm), arguments.ranks, world, arguments.rank)
    for step, _ in enumerate(batches, 1):
        for _ in range(LAUNCHES):
            burn(arguments.host_us / LAUNCHES / 1e6)
            cuda.cuLaunchKernel(None, 1, 1, 1, 1, 1, 1, 0, None, kernel, None)
        if nccl:
            nccl.ncclAllReduce(None, None, ctypes.c_size_t(1 << 18), 7, 0, comm, None)
        cuda.cuCtxSynchronize()
        if settings["gc-every"] and step % settings["gc-every"] == 0:
            collect_garbage()
        while rivals < settings["gil-threads"]:
            threading.Thread(target=detokenize, args=(arguments.loader_cpu,), daemon=True).start()
            rivals += 1
        report("step", step=step)


if __name__ == "__main__":
    main()
