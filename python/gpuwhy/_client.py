"""The connection to the daemon.

It keeps what holds now, and no queue. So it is bounded, and a daemon that starts late is told all.
"""

from __future__ import annotations

import json
import os
import socket
import threading
import time
from contextlib import suppress

DEFAULT_PATH = "/run/gpuwhy/annotations.sock"
# In seconds. A step's number counts the steps since the last one sent, so none is lost.
_BETWEEN_STEPS = 0.02
_BETWEEN_LABELS = 0.03
_BETWEEN_CONNECTS = 1.0
_MOST_LABELS = 32


def _clip(value: object, most_bytes: int) -> str:
    return str(value).encode(errors="replace")[:most_bytes].decode(errors="ignore")


def _line(message: dict[str, object]) -> bytes:
    return json.dumps(message, separators=(",", ":")).encode() + b"\n"


class Client:
    """For the socket at `path`, or else at `$GPUWHY_SOCKET` or in the default place."""

    def __init__(self, path: str | None = None) -> None:
        self.phase: str | None = None
        self._path = path
        self._step: int | None = None
        self._labels: dict[str, str] = {}
        self._socket: socket.socket | None = None
        self._begin()

    def step(self, number: int | None = None) -> None:
        with suppress(Exception):
            number = (self._step or 0) + 1 if number is None else int(number)
            if 0 <= number < 2**63:
                self._step = number
            if time.monotonic() >= self._next_step:
                self._flush()

    def set_phase(self, name: str | None) -> None:
        with suppress(Exception):
            phase = _clip(name, 32) if name else None
            if phase != self.phase or time.monotonic() >= self._next_repeat:
                self.phase = phase
                self._flush()

    def label(self, /, **labels: object) -> None:
        for name, value in labels.items():
            with suppress(Exception):
                key = _clip(name, 64)
                if value is None:
                    self._labels.pop(key, None)
                elif key and (key in self._labels or len(self._labels) < _MOST_LABELS):
                    self._labels[key] = _clip(value, 256)
        with suppress(Exception):
            if time.monotonic() >= self._next_labels:
                self._flush()

    def _begin(self) -> None:
        """Also after a fork, since the daemon knows a process by its connection."""
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._is_wanted = False
        self._next_step = self._next_repeat = self._next_connect = self._next_labels = 0.0
        self._disconnect()

    def _disconnect(self) -> None:
        if self._socket is not None:
            with suppress(OSError):
                self._socket.close()
        self._socket = None
        self._unsent = b""
        self._told_labels: dict[str, str] = {}

    def _flush(self) -> None:
        if self._pid != os.getpid():
            self._begin()
        self._next_step = time.monotonic() + _BETWEEN_STEPS
        self._next_repeat = time.monotonic() + _BETWEEN_CONNECTS
        self._is_wanted = True
        # Whoever has the lock sends this too.
        while self._is_wanted and self._lock.acquire(blocking=False):
            try:
                self._is_wanted = False
                self._send()
            except BlockingIOError:
                pass
            except OSError:
                # A daemon that has restarted is tried at once. `_next_connect` ends the loop.
                self._disconnect()
                self._is_wanted = True
            finally:
                self._lock.release()

    def _send(self) -> None:
        if self._socket is None:
            if time.monotonic() < self._next_connect:
                return
            self._next_connect = time.monotonic() + _BETWEEN_CONNECTS
            self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
            self._socket.setblocking(False)
            if self._socket.connect_ex(
                self._path or os.environ.get("GPUWHY_SOCKET") or DEFAULT_PATH
            ):
                raise ConnectionError
        self._write(self._socket)
        if not self._unsent:
            self._unsent = self._news()
            self._write(self._socket)

    def _write(self, to: socket.socket) -> None:
        if self._unsent:
            self._unsent = self._unsent[to.send(self._unsent, socket.MSG_NOSIGNAL) :]

    def _news(self) -> bytes:
        now, told = time.monotonic(), self._told_labels
        labels = dict(self._labels) if now >= self._next_labels else told
        self._told_labels = labels
        changed = [name for name in {**told, **labels} if told.get(name) != labels.get(name)]
        # After a burst, labels wait for a later call, so that the daemon need drop none.
        self._next_labels = max(self._next_labels, now - 1) + len(changed) * _BETWEEN_LABELS
        # Removals make room first. Each has a line of its own, since lines have a limit.
        changed.sort(key=lambda name: name in labels)
        lines = [_line({"labels": {name: labels.get(name)}}) for name in changed]
        # The phase goes with every step, which mends one that the daemon has dropped.
        return b"".join([*lines, _line({"step": self._step, "phase": self.phase or ""})])
