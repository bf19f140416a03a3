"""The folder of a run."""

import contextlib
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """Has a subfolder `disk`. It is removed unless the block fails."""
    folder = Path(tempfile.mkdtemp(prefix="whet-faults-"))
    (folder / "disk").mkdir()
    try:
        yield folder
    except BaseException:
        print(f"The logs and the database are in {folder}", file=sys.stderr)
        raise
    shutil.rmtree(folder)
