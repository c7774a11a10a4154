"""Tells the gpuwhy daemon this process's steps, phases and labels.

No call blocks or raises, with or without a daemon.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from gpuwhy._client import Client

__all__ = ["Client", "label", "phase", "set_phase", "step"]

_default = Client()


def step(number: int | None = None) -> None:
    """Says that a step has ended. Without a number, it is the one after the last."""
    _default.step(number)


def set_phase(name: str | None) -> None:
    """In any phase but `train`, the job's pace is not judged. `None` ends the phase."""
    _default.set_phase(name)


@contextmanager
def phase(name: str) -> Iterator[None]:
    """The same for a block or a function, after which the phase from before holds again."""
    before = _default.phase
    set_phase(name)
    try:
        yield
    finally:
        set_phase(before)


def label(**labels: object) -> None:
    """Sets labels that this process's chains then have. `None` takes one away."""
    _default.label(**labels)
