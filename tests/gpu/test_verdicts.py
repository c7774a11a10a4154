import unittest

import verdicts
from launches import Launches, Record

JOB, WORKER, HOG = 7, 8, 99
NOON = 1_767_268_800.0

LAUNCHED: Record = {
    "kind": "cuda_calls",
    "process": {"pid": JOB},
    "api": "driver",
    "function": "cuLaunchKernel",
    "calls": 1,
}


def chain(pid: int = JOB, **changes: object) -> Record:
    return {
        "kind": "chain",
        "time": "2026-01-01T12:00:01.500000Z",
        "process": {"pid": pid},
        "severity": "warning",
        "symptom": "slowdown",
        "cause": "cpu_contention",
        "summary": "Steps went from 9 ms to 47 ms.",
        **changes,
    }


def counts_pass(key: str, traced: int, profiled: int, *, uses_cublas: bool) -> bool:
    layer = key.split()[0]
    ours, theirs = Launches({key: traced}), Launches({key: profiled})
    return verdicts.counts("eager", layer, ours, theirs, uses_cublas=uses_cublas).passed


class Counts(unittest.TestCase):
    def test_counts_must_be_exact(self) -> None:
        for key, uses_cublas in [
            ("driver kernel", True),
            ("driver graph", True),
            ("runtime graph", True),
            ("runtime kernel", False),
        ]:
            with self.subTest(key):
                passes = [counts_pass(key, n, 100, uses_cublas=uses_cublas) for n in (99, 100, 101)]
                self.assertEqual(passes, [False, True, False])

    def test_with_cublas_the_runtime_may_miss_some_kernels_but_not_all(self) -> None:
        passes = [
            counts_pass("runtime kernel", n, 100, uses_cublas=True) for n in (0, 60, 100, 101)
        ]
        self.assertEqual(passes, [False, True, True, False])

    def test_two_blind_tools_do_not_agree(self) -> None:
        self.assertFalse(counts_pass("driver kernel", 0, 0, uses_cublas=False))


class Cost(unittest.TestCase):
    def test_the_ratio_is_the_median_over_paired_repeats(self) -> None:
        verdict = verdicts.cost("eager", "default", [1.5, 4.0, 36.0], [1.0, 4.0, 4.0], seen=True)
        self.assertTrue(verdict.passed)
        self.assertEqual(verdict.evidence["ratio"], 1.5)

    def test_a_run_that_was_not_traced_fails(self) -> None:
        self.assertFalse(verdicts.cost("eager", "default", [1.0], [1.0], seen=False).passed)


class Healthy(unittest.TestCase):
    def test_info_and_other_jobs_chains_are_allowed(self) -> None:
        records = [LAUNCHED, chain(severity="info"), chain(pid=1234)]
        self.assertTrue(verdicts.healthy("eager", records, JOB, []).passed)

    def test_a_warning_about_the_job_or_a_worker_fails(self) -> None:
        for pid in (JOB, WORKER):
            self.assertFalse(
                verdicts.healthy("eager", [LAUNCHED, chain(pid)], JOB, [WORKER]).passed
            )

    def test_silence_about_an_unseen_job_fails(self) -> None:
        self.assertFalse(verdicts.healthy("eager", [], JOB, []).passed)


class Hog(unittest.TestCase):
    def test_the_first_chain_that_names_it_gives_the_delay(self) -> None:
        later = chain(culprit={"pid": HOG}, time="2026-01-01T12:00:09.000000Z")
        verdict = verdicts.hog_named([chain(culprit={"pid": HOG}), later], JOB, HOG, NOON)
        self.assertTrue(verdict.passed)
        self.assertEqual(verdict.evidence["delay_s"], 1.5)

    def test_any_other_chain_fails(self) -> None:
        for wrong in [
            chain(),
            chain(culprit={"pid": 1}),
            chain(culprit={"pid": HOG}, cause="unknown"),
            chain(culprit={"pid": HOG}, severity="info"),
            chain(pid=1234, culprit={"pid": HOG}),
        ]:
            self.assertFalse(verdicts.hog_named([wrong], JOB, HOG, NOON).passed)


class Fault(unittest.TestCase):
    def verdict(self, *chains: Record) -> verdicts.Verdict:
        truth = verdicts.Truth("sleep", "back_off")
        answer = {"planted_at": NOON, "usual_s": 0.01, "step_s": 0.04}
        return verdicts.fault_named("sleep", truth, chains, JOB, answer)

    def closed(self, **changes: object) -> Record:
        right = {"state": "closed", "cause": "sleep", "lost_ms": 900, "summary": "in back_off"}
        return {**chain(), **right, **changes}

    def test_the_first_chain_with_the_cause_gives_the_delay(self) -> None:
        verdict = self.verdict(
            self.closed(state="open"), self.closed(time="2026-01-01T12:00:09.000000Z")
        )
        self.assertEqual((verdict.passed, verdict.detail), (True, "sleep after 1.5 s"))

    def test_a_wrong_or_missing_part_fails(self) -> None:
        for changes in [
            {"cause": "unknown"},
            {"symptom": "hang"},
            {"summary": "somewhere"},
            {"severity": "info"},
        ]:
            with self.subTest(changes):
                self.assertFalse(self.verdict(self.closed(**changes)).passed)

    def test_a_larger_incident_with_another_cause_fails(self) -> None:
        larger = self.closed(cause="device", lost_ms=5000)
        self.assertFalse(self.verdict(self.closed(), larger).passed)
