"""Runs every check, prints a table and writes the report. Start it through run.sh."""

import argparse
import dataclasses
import json
import os
import platform
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

import checks
from rig import Rig
from verdicts import Verdict

TIME_LIMIT_S = 560


class Stopped(BaseException):
    """Ends the whole run, where any Exception ends only one check."""


def stop(number: int, _frame: object) -> NoReturn:
    raise Stopped(
        f"the run passed its {TIME_LIMIT_S} s" if number == signal.SIGALRM else "interrupted"
    )


def run_checks(rig: Rig) -> Iterator[Verdict]:
    stopped = False
    for name, check in checks.ALL.items():
        if stopped:
            yield Verdict(name, False, "not run")
            continue
        try:
            yield from check(rig)
        except (Exception, Stopped) as error:
            traceback.print_exc(file=rig.log)
            stopped = isinstance(error, Stopped)
            yield Verdict(name, False, f"{error} (see the log)")


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpuwhy", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--uid", type=int, help="who runs the jobs and owns the results")
    parser.add_argument(
        "--device", choices=["cuda", "cpu"], default="cuda", help="cpu is a rehearsal, and fails"
    )
    return parser.parse_args()


def main() -> int:
    arguments = read_arguments()
    out: Path = arguments.out.resolve()
    report, capture, log_path = out / "report.json", out / "hog.capture", out / "log.txt"
    for stale in (report, capture, log_path):
        stale.unlink(missing_ok=True)

    for number in (signal.SIGALRM, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    signal.alarm(TIME_LIMIT_S)
    start = time.monotonic()

    results = []
    with tempfile.TemporaryDirectory() as scratch, log_path.open("a", buffering=1) as log:
        rig = Rig(
            arguments.gpuwhy.resolve(), arguments.device, arguments.uid, Path(scratch), capture, log
        )
        for verdict in run_checks(rig):
            print(
                f"{'ok' if verdict.passed else 'FAILED':6}  {verdict.check:33}  {verdict.detail}",
                flush=True,
            )
            results.append(verdict)
    signal.alarm(0)

    passed = sum(verdict.passed for verdict in results)
    failed = len(results) - passed
    summary = {
        "passed": passed,
        "failed": failed,
        "seconds": round(time.monotonic() - start),
        "host": {"kernel": platform.release(), "machine": platform.machine(), **rig.versions},
        "checks": [dataclasses.asdict(verdict) for verdict in results],
    }
    report.write_text(json.dumps(summary, indent=2) + "\n")
    for path in (report, capture, log_path):
        if arguments.uid is not None and path.exists():
            os.chown(path, arguments.uid, -1, follow_symlinks=False)
    print(f"\nResults are in {out}\n{passed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
