"""Keeps a fleet supplied with jobs, each followed by a client that must see it to its end."""

import json
import re
from pathlib import Path

from tests.faults.fleet import Fleet
from tests.faults.process import Event, Process

TRIALS = 48
AT_ONCE = 2


class Jobs:
    """Short jobs, and one of low priority that lasts until the end, so that no worker is idle."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._clients: list[Process] = []
        # Large enough never to run out of schedules.
        self.standing_model = self._write_model(rows=1000)
        self._standing = self._submit(self.standing_model, "--time", "24h", "--priority=-1")
        self._standing_watcher = self._follow("job", "watch", self._standing)

    def top_up(self) -> None:
        while len(self._running()) < AT_ONCE:
            number = len(self._clients)
            # Jobs come in pairs that share their workloads.
            job = (self._write_model(rows=17 + number // 2), "--trials", TRIALS, "--seed", number)
            arguments = ("job", "watch", self._submit(*job)) if number % 2 else ("tune", *job)
            self._clients.append(self._follow(*arguments))

    def finish(self) -> list[Event]:
        """Waits for the short jobs, and cancels the other. Gives all as their clients saw them."""
        self._fleet.wait_for(lambda: not self._running(), "the jobs to end")
        watcher = self._standing_watcher
        assert watcher.status is None, watcher.epitaph()
        self._fleet.ask("job", "cancel", self._standing)
        self._fleet.wait_for(lambda: watcher.status is not None, "the last watcher")
        assert "cancelled" in watcher.log.read_text(), watcher.epitaph()
        ended = [json.loads(client.output.read_text()) for client in self._clients]
        for job in ended:
            assert (job["state"], job["trials"]) == ("done", TRIALS), job
        return [*ended, json.loads(watcher.output.read_text())]

    def _running(self) -> list[Process]:
        for client in self._clients:
            assert not client.status, client.epitaph()
        return [client for client in self._clients if client.status != 0]

    def _write_model(self, rows: int) -> Path:
        model = self._fleet.folder / f"dense{rows}.whet"
        model.write_text(
            f"input X: f32[{rows}, 12]\n"
            "const W: f32[32, 12]\n"
            f"output Y[m, n]: f32[{rows}, 32] = sum(k < 12, X[m, k] * W[n, k])\n"
        )
        return model

    def _submit(self, *arguments: object) -> int:
        return int(self._fleet.ask("tune", *arguments, "--detach")["job"])

    def _follow(self, *arguments: object) -> Process:
        command = self._fleet.network.call("clients", *arguments, "--json")
        client = self._fleet.spawn("client", command)
        # A client waits only for a daemon that it has reached once.
        self._fleet.wait_for(
            lambda: re.search(r"job \d+", client.log.read_text()) or client.status is not None,
            f"{client.name} to see its job",
        )
        return client
