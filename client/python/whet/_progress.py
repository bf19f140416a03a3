"""What the user is told: progress where someone is watching, and warnings everywhere."""

import contextlib
import logging
import os
import sys
import time
import warnings
from collections.abc import Callable
from typing import TextIO

from whet._package import FOLDER

_BAR_WIDTH = 16
_NOTEBOOK_WIDTH = 100
_QUIET_SECONDS = 1.0  # Work that ends sooner shows nothing.


def warn(message: str) -> None:
    """The warning names the line that called Whet."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(FOLDER + os.sep):
        level, frame = level + 1, frame.f_back
    warnings.warn(f"whet: {message}", RuntimeWarning, stacklevel=level)


def _screen() -> tuple[TextIO, int] | None:
    """A stream on which a line can be redrawn, and its width."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if hasattr(shell, "kernel"):
        return sys.stdout, _NOTEBOOK_WIDTH  # Notebooks paint standard error red.
    # Programs put all kinds of things in the place of a stream, or close it.
    with contextlib.suppress(AttributeError, OSError, ValueError):
        if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
            return sys.stderr, os.get_terminal_size(sys.stderr.fileno()).columns or 80
    return None


class Progress:
    """One line in a terminal or a notebook, which is redrawn and in the end erased.

    Notes go to `on_note`. By default they are lines that stay, or where nobody is watching, records
    of the logger "whet" at the level INFO.
    """

    def __init__(self, title: str, on_note: Callable[[str], None] | None = None) -> None:
        self._title = title
        self._on_note = on_note
        self._screen = _screen()
        self._start = time.monotonic()
        self._state = ("", -1.0)
        self._drawn = ""

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        self._draw("")

    def note(self, text: str) -> None:
        self._draw("")
        if self._on_note:
            self._on_note(text)
        elif self._screen:
            print(f"whet: {text}", file=self._screen[0], flush=True)
        else:
            logging.getLogger("whet").info("%s", text)

    def progress(self, text: str, done: float) -> None:
        """`done` is a share, or negative if that is not known."""
        self._state = (text, done)
        self.tick()

    def tick(self) -> None:
        seconds = time.monotonic() - self._start
        if seconds < _QUIET_SECONDS:
            return
        text, done = self._state
        if done >= 0:
            self._draw(f"[{'=' * int(min(done, 1) * _BAR_WIDTH):{_BAR_WIDTH}}] {text}")
        else:
            clock = f"{seconds // 60:.0f}:{int(seconds % 60):02}"
            self._draw(f"whet: {self._title} ({clock}) {text}".rstrip())

    def _draw(self, line: str) -> None:
        if self._screen is None:
            return
        stream, width = self._screen
        line = line[: width - 1]
        if line != self._drawn:
            # Spaces erase what was there, since notebooks know no escape for that.
            stream.write(f"\r{line:{len(self._drawn)}}" + ("" if line else "\r"))
            stream.flush()
            self._drawn = line
