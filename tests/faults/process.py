"""A process that the run started, and what it has logged."""

import contextlib
import json
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

Event = dict[str, Any]


class Process:
    """Standard error goes to `stem`.log, and standard output to `stem`.out."""

    def __init__(self, command: list[str], stem: Path, variables: Mapping[str, str] = {}) -> None:
        self.name = stem.name
        self.log = stem.with_suffix(".log")
        self.output = stem.with_suffix(".out")
        with self.log.open("wb") as log, self.output.open("wb") as output:
            self._process = subprocess.Popen(
                command, stdout=output, stderr=log, env={**os.environ, **variables}
            )
        self.pid = self._process.pid
        self._events: list[Event] = []
        self._bytes_read = 0

    @property
    def status(self) -> int | None:
        """None while it runs."""
        return self._process.poll()

    def send(self, signal: int) -> None:
        self._process.send_signal(signal)

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def children(self) -> list[int]:
        found: list[int] = []
        for thread in Path(f"/proc/{self.pid}/task").iterdir():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # It has ended.
                found += map(int, (thread / "children").read_text().split())
        return found

    def events(self, message: str) -> list[Event]:
        """The lines of a daemon's or a worker's log that have this message."""
        with self.log.open("rb") as log:
            log.seek(self._bytes_read)
            for line in log:
                if not line.endswith(b"\n"):
                    break
                self._bytes_read += len(line)
                if line.startswith(b"{"):
                    self._events.append(json.loads(line))
        return [event for event in self._events if event["message"] == message]

    def epitaph(self) -> str:
        last_lines = self.log.read_text().splitlines()[-3:]
        return "\n  ".join([f"{self.name} ended with status {self.status}", *last_lines])
