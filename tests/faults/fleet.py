"""A daemon and two workers, each of which can be ended and started again."""

import contextlib
import json
import os
import signal
import subprocess
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tests.cli import wait_until
from tests.faults.network import Network
from tests.faults.process import Event, Process

WORKERS = 2
LEASE_MS = 1500
PATIENCE_SECONDS = 180


class Fleet(contextlib.ExitStack):
    """Logs go to `folder`, and the database to its subfolder `disk`, which must exist."""

    def __init__(self, folder: Path, network: Network) -> None:
        super().__init__()
        self.folder = folder
        self.network = network
        self.database = folder / "disk/records.db"
        self.daemon: Process
        self.workers: dict[int, Process] = {}
        self._started = 0
        self._every_worker: list[Process] = []
        self._must_run: set[Process] = set()
        for variable in [name for name in os.environ if name.startswith("WHET_")]:
            del os.environ[variable]

    def spawn(self, name: str, command: list[str], variables: Mapping[str, str] = {}) -> Process:
        """The process ends with the fleet, at the latest."""
        self._started += 1
        process = Process(command, self.folder / f"{self._started:04}-{name}", variables)
        self.callback(process.kill)
        return process

    def wait_for(self, condition: Callable[[], object], what: str) -> None:
        """Fails at once if the daemon or a worker ends unasked."""

        def checked() -> object:
            for process in self._must_run:
                assert process.status is None, process.epitaph()
            return condition()

        wait_until(checked, what, PATIENCE_SECONDS)

    def ask(self, *arguments: object) -> Any:
        """Runs a command on the daemon's host. It must succeed."""
        command = self.network.call("daemon", *arguments, "--json")
        done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
        assert done.returncode == 0, f"whet {arguments[0]}: {done.stderr}"
        return json.loads(done.stdout)

    def start(self) -> None:
        self.start_daemon()
        for number in range(WORKERS):
            self.start_worker(number)

    def start_daemon(self) -> None:
        command = self.network.serve("--db", self.database, "--internal-lease-ms", LEASE_MS)
        self.daemon = self.spawn("daemon", command)
        self._must_run.add(self.daemon)
        self.wait_for(lambda: self.daemon.events("serving"), "the daemon to listen")
        self.network.daemon_is_at(self.daemon.events("serving")[0]["address"])

    def start_worker(self, number: int) -> None:
        host = f"worker{number}"
        cores = sorted(os.sched_getaffinity(0))
        command = self.network.call(host, "worker", "--cores", cores[-1 - number % len(cores)])
        # As on hosts of their own, so that one core is enough for both.
        worker = self.spawn(host, command, {"WHET_CORE_CLAIMS": str(self.folder / f"{host}-cores")})
        self.workers[number] = worker
        self._every_worker.append(worker)
        self._must_run.add(worker)
        self.wait_for(lambda: self.status_of(worker), f"{worker.name} to join")

    def kill(self, process: Process) -> None:
        self._release(process)
        process.kill()

    def terminate(self, process: Process) -> None:
        self._release(process)
        process.send(signal.SIGTERM)
        self.wait_for(lambda: process.status is not None, f"{process.name} to stop")
        assert process.status == 0, process.epitaph()

    def stop(self) -> None:
        for process in (*self.workers.values(), self.daemon):
            self.terminate(process)

    def _release(self, process: Process) -> None:
        self._must_run.remove(process)
        if process is self.daemon:
            self.network.daemon_is_at(None)

    def status_of(self, worker: Process) -> Event:
        """As the daemon sees it. Empty if the daemon does not know it."""
        known = self.ask("status")["workers"]
        return next((entry for entry in known if f":{worker.pid}/" in entry["name"]), {})

    def await_work_of(self, *workers: Process, batches: int = 1) -> None:
        """Waits until each has had that many more batches acknowledged."""

        def acknowledged(worker: Process) -> int:
            return sum(report["accepted"] for report in worker.events("reported"))

        goals = {worker: acknowledged(worker) + batches for worker in workers}
        self.wait_for(
            lambda: all(acknowledged(worker) >= goal for worker, goal in goals.items()),
            f"results from {', '.join(worker.name for worker in workers)}",
        )

    def reports(self) -> list[Event]:
        """The daemon's answers to results, as logged by all workers, living or dead."""
        return [report for worker in self._every_worker for report in worker.events("reported")]
