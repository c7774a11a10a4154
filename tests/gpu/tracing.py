"""Runs gpuwhy around a block of code."""

import json
import os
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from launches import Record
from rig import CheckError, Child, Rig, expect_clean_exit

CONFIG = """\
data_dir = {data_dir}

[sources.cuda]
type = "cuda"
{budget}

[sources.sched]
type = "scheduler"

[sources.host]
type = "proc"

[sources.gpu]
type = "nvml"

[transforms.stacks]
type = "symbolize"
inputs = ["cuda", "sched"]

[transforms.why]
type = "correlate"
inputs = ["stacks", "host", "gpu"]
hang_after = "{hang_after_s}s"

[transforms.memory]
type = "memory"
inputs = ["stacks", "gpu"]

[sinks.log]
type = "file"
inputs = ["cuda", "why", "memory"]
kinds = ["cuda_calls", "chain", "gpu_memory"]
path = {records}
"""

READY_TIMEOUT_S = 30
# Well over the 250 ms in which probes attach.
ATTACH_S = 1
# Before Linux 6.6 probes detach one by one, which takes many seconds.
EXIT_TIMEOUT_S = 90
# Ends a daemon that these checks were killed too abruptly to stop.
BACKSTOP = "10m"


@contextmanager
def tracing(
    rig: Rig, *, every_call: bool = False, record: bool = False, hang_after_s: int = 60
) -> Iterator[list[Record]]:
    """The list is filled when the block ends, once the daemon has flushed and exited."""
    records: list[Record] = []
    folder = Path(tempfile.mkdtemp(dir=rig.scratch))
    config, output, address = folder / "gpuwhy.toml", folder / "records.jsonl", folder / "notify"
    config.write_text(
        CONFIG.format(
            data_dir=_quoted(folder),
            records=_quoted(output),
            hang_after_s=hang_after_s,
            budget='overhead_budget = "off"' if every_call else "",
        )
    )
    command: list[str | Path] = [rig.gpuwhy, "run", "--config", config, "--duration", BACKSTOP]
    if record:
        command += ["--record", rig.capture]

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notices:
        notices.bind(str(address))
        environment = {**os.environ, "NOTIFY_SOCKET": str(address)}
        with rig.start(command, env=environment, stdout=rig.log) as daemon:
            _await_ready(daemon, notices)
            time.sleep(ATTACH_S)
            yield records
            if daemon.poll() is not None:
                raise CheckError(f"gpuwhy stopped early, with status {daemon.returncode}")
            daemon.terminate()
            expect_clean_exit(daemon, "gpuwhy", EXIT_TIMEOUT_S)
    if output.exists():
        records += map(json.loads, output.read_bytes().splitlines())


def _quoted(path: Path) -> str:
    return json.dumps(str(path), ensure_ascii=False)


def _await_ready(daemon: Child, notices: socket.socket) -> None:
    notices.settimeout(0.1)
    deadline = time.monotonic() + READY_TIMEOUT_S
    while time.monotonic() < deadline:
        with suppress(TimeoutError):
            if b"READY=1" in notices.recv(4096).splitlines():
                return
        if daemon.poll() is not None:
            raise CheckError(f"gpuwhy did not start: status {daemon.returncode}")
    raise CheckError(f"gpuwhy was not ready within {READY_TIMEOUT_S} s")
