"""What the tests of the packages share."""

import os
import subprocess
from pathlib import Path

from tests.cli import ROOT

BUILD = Path(os.environ.get("WHET_BUILD") or ROOT / "build")
PLUG_IN = BUILD / "python/whet/libwhet_provider.so"


def run(*command: object, succeeds: bool = True) -> str:
    """Gives what the command prints, on both streams."""
    done = subprocess.run(
        list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    assert (done.returncode == 0) == succeeds, done.stdout
    return done.stdout
