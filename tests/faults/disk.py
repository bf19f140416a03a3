"""A small file system that can be filled, in a mount namespace that only this run sees."""

import contextlib
import errno
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

_MARK = "WHET_FAULTS_OWN_MOUNTS"


def _mount(folder: Path | str) -> list[str]:
    return ["mount", "-t", "tmpfs", "-o", "size=128m", "whet-faults", str(folder)]


def _can_mount(unshare: list[str]) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        return subprocess.run([*unshare, *_mount(folder)], capture_output=True).returncode == 0


def enter_own_mounts() -> bool:
    """Starts this program again in a mount namespace. False if the system allows none."""
    unshare = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() != 0 else [])]
    if _MARK not in os.environ and _can_mount(unshare):
        again = [*unshare, sys.executable, *sys.orig_argv[1:]]
        os.execvpe("unshare", again, {**os.environ, _MARK: "1"})
    return _MARK in os.environ


@contextlib.contextmanager
def small_disk(folder: Path) -> Iterator[None]:
    """Mounts one on `folder`. What it holds at the end is left in the folder."""
    subprocess.run(_mount(folder), check=True)
    try:
        yield
    finally:
        empty(folder)
        files = {file: file.read_bytes() for file in folder.iterdir()}
        subprocess.run(["umount", folder], check=True)
        for file, contents in files.items():
            file.write_bytes(contents)


def fill(folder: Path) -> None:
    with (folder / "ballast").open("ab", buffering=0) as ballast:
        try:
            while True:
                ballast.write(bytes(1 << 20))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise


def empty(folder: Path) -> None:
    (folder / "ballast").unlink(missing_ok=True)
