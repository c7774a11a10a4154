"""The client, against a socket of the test's own."""

import json
import os
import signal
import socket
import struct
import tempfile
import unittest
from pathlib import Path
from unittest import mock

import gpuwhy


class Unprintable:
    def __str__(self) -> str:
        raise RuntimeError


class ClientTest(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.path = str(Path(folder.name, "socket"))
        self.client = gpuwhy.Client(self.path)
        self.addCleanup(self.client._disconnect)
        self.now = 1000.0
        clock = mock.patch("gpuwhy._client.time.monotonic", lambda: self.now)
        clock.start()
        self.addCleanup(clock.stop)

    def listen(self) -> socket.socket:
        Path(self.path).unlink(missing_ok=True)
        server = socket.socket(socket.AF_UNIX)
        self.addCleanup(server.close)
        server.bind(self.path)
        server.listen(4)
        server.settimeout(30)
        return server

    def accept(self, server: socket.socket) -> socket.socket:
        peer = server.accept()[0]
        self.addCleanup(peer.close)
        peer.settimeout(30)
        return peer

    @staticmethod
    def lines(peer: socket.socket) -> list[dict]:
        data = peer.recv(1 << 24)
        return [json.loads(line) for line in data.splitlines()]

    def test_a_daemon_that_starts_late_or_again_is_told_all_that_holds(self) -> None:
        # A job may have restored the default, which ends it at a write to a closed socket.
        self.addCleanup(
            signal.signal, signal.SIGPIPE, signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        )
        self.client.label(run=7, gone="x")
        self.client.label(gone=None)
        self.client.set_phase("eval")
        for number in (5, 6):
            server = self.listen()
            self.now += 2
            self.client.step(number)
            peer = self.accept(server)
            wanted = [{"labels": {"run": "7"}}, {"step": number, "phase": "eval"}]
            self.assertEqual(self.lines(peer)[:2], wanted)
            peer.close()

    def test_fast_steps_are_counted_and_few_are_sent(self) -> None:
        server = self.listen()
        for _ in range(1000):
            self.now += 0.001
            self.client.step()
        self.client.set_phase("eval")
        lines = self.lines(self.accept(server))
        self.assertLessEqual(len(lines), 52)
        self.assertEqual(lines[-1], {"step": 1000, "phase": "eval"})

    def test_fast_labels_stay_within_the_daemons_limit_and_the_last_is_sent(self) -> None:
        server = self.listen()
        for number in range(1000):
            self.now += 0.001
            self.client.label(loss=number)
        self.now += 1
        self.client.step()
        lines = self.lines(self.accept(server))
        self.assertLess(len(lines), 200)
        self.assertEqual(lines[-2], {"labels": {"loss": "999"}})

    def test_a_daemon_that_reads_nothing_holds_up_nothing_and_later_gets_whole_lines(self) -> None:
        server = self.listen()
        for number in range(20_000):
            self.now += 1
            self.client.label(text=f"{number:200}")
        peer = self.accept(server)
        data = peer.recv(1 << 24)
        self.now += 1
        self.client.step(1)
        lines = [json.loads(line) for line in (data + peer.recv(1 << 24)).splitlines()]
        self.assertLess(len(lines), 20_000)
        self.assertEqual(lines[-2], {"labels": {"text": f"{19_999:200}"}})

    def test_no_argument_raises(self) -> None:
        server = self.listen()
        for value in (Unprintable(), "\ud800", "é" * 9999, -1, float("nan"), [], 2**99):
            self.now += 1
            self.client.step(value)
            self.client.set_phase(value)
            self.client.label(**{"self": value, "": value})
        for line in self.lines(self.accept(server)):
            self.assertIsNone(line.get("step"))
            self.assertLessEqual(len(line.get("phase", "").encode()), 32)
            self.assertLessEqual(len(line.get("labels", {}).get("self", "").encode()), 256)
        gpuwhy.Client("\0" * 999).step()

    def test_a_forked_child_has_a_connection_of_its_own(self) -> None:
        server = self.listen()
        self.client.step(1)
        child = os.fork()
        if child == 0:
            self.client.set_phase("eval")
            os._exit(0)
        os.waitpid(child, 0)
        parent, other = self.accept(server), self.accept(server)
        credentials = other.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        self.assertEqual(struct.unpack("3i", credentials)[0], child)
        self.assertEqual(self.lines(parent), [{"step": 1, "phase": ""}])

    def test_a_phase_ends_with_its_block_and_lets_the_blocks_error_through(self) -> None:
        server = self.listen()
        with mock.patch("gpuwhy._default", self.client):
            gpuwhy.set_phase("train")
            with self.assertRaises(KeyError), gpuwhy.phase("eval"):
                raise KeyError
        phases = [line["phase"] for line in self.lines(self.accept(server))]
        self.assertEqual(phases, ["train", "eval", "train"])
