"""The `whet` command of the wheel. It is outside the package so that it need not import NumPy."""

import os
import signal
import sys


def main() -> None:
    """Becomes the program, which so gets every signal, and gives its own exit status."""
    # Python ignores these two, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    for folder in sys.path:  # As in the package's __init__.py.
        if folder.startswith("/") and os.access(f"{folder}/nvidia", os.X_OK):
            os.environ.setdefault("WHET_NVIDIA_FOLDER", f"{folder}/nvidia")
    program = __file__.rpartition("/")[0] + "/whet/bin/whet"
    try:
        os.execv(program, [program, *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"whet: cannot start {program}: {error.strerror}")
