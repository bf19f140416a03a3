"""The model that a session was made from.

It may be needed again much later, for ONNX Runtime or for a pickle. By then its file may have been
deleted or replaced, and the working directory may be another.
"""

import os
import stat
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from whet._errors import Error

# Up to this size a file is held in memory, as in client/session/held_model.cc.
_SMALL_BYTES = 1 << 18


def _stamp(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _status_if_open(descriptor: int, then: os.stat_result) -> os.stat_result | None:
    """A program may close all descriptors, and get this number for a file of its own."""
    try:
        now = os.fstat(descriptor)
    except OSError:
        return None
    return now if os.path.samestat(now, then) else None


def _close(descriptor: int, then: os.stat_result) -> None:
    if _status_if_open(descriptor, then):
        os.close(descriptor)


class _HeldFile:
    """What a file held when it was opened, whatever happens to its name."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        self._status = os.fstat(self._descriptor)
        self._stamp = _stamp(path)
        self._content: bytes | None = None
        close = weakref.finalize(self, _close, self._descriptor, self._status)
        close.atexit = False
        if stat.S_ISREG(self._status.st_mode) and self._status.st_size <= _SMALL_BYTES:
            self._content = os.pread(self._descriptor, self._status.st_size, 0)
            close()

    def is_in_place(self) -> bool:
        return _stamp(self._path) == self._stamp

    def read(self) -> bytes:
        if self._content is not None:
            return self._content
        if self.is_in_place():
            return self._path.read_bytes()
        then, now = self._status, _status_if_open(self._descriptor, self._status)
        if now and (now.st_size, now.st_mtime_ns) == (then.st_size, then.st_mtime_ns):
            # Taking a name from a file changes its ctime, as does writing with the mtime put back.
            moved = now.st_nlink != then.st_nlink or now.st_mode != then.st_mode
            moved = moved or (_stamp(self._path) or ())[:2] != (now.st_dev, now.st_ino)
            if moved or now.st_ctime_ns == then.st_ctime_ns:
                return os.pread(self._descriptor, now.st_size, 0)
        raise Error(f"{self._path} has been overwritten since the session was made")


class Source:
    """Either `path` or `content` is set. `folder` holds the external data, if it is known."""

    def __init__(self, model: object, folder: Path | None = None) -> None:
        self.given = os.fspath(model) if isinstance(model, os.PathLike) else model
        self.path: Path | None = None
        self.content: bytes | None = None
        self.folder = folder
        self._data_stamps: dict[Path, tuple[int, ...] | None] = {}
        if isinstance(model, bytes):
            self.content = model
        elif isinstance(model, str | os.PathLike):
            self.path = Path(os.fsdecode(model)).absolute()
            self.folder = self.path.parent
            self._file = _HeldFile(self.path)
        else:
            raise TypeError(f"the model must be a path or bytes, not {type(model).__name__}")

    @property
    def name(self) -> str:
        return self.path.name if self.path else "a model given as bytes"

    def watch(self, data_files: Iterable[str]) -> None:
        if self.folder:
            paths = [self.folder / name for name in data_files]
            self._data_stamps = {path: _stamp(path) for path in paths}

    def as_loaded(self) -> str | bytes:
        """The path if that still holds the same model, and else the bytes."""
        for path, stamp in self._data_stamps.items():
            if _stamp(path) != stamp:
                raise Error(f"{path} has changed since the session was made")
        return str(self.path) if self.path and self._file.is_in_place() else self._read()

    def _read(self) -> bytes:
        return self._file.read() if self.content is None else self.content

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the model, so that it does not depend on the file. Its data stays out."""
        self.as_loaded()
        return _unpickle, (self._read(), self.path, self.folder)


def _unpickle(content: bytes, path: Path | None, folder: Path | None) -> Source:
    try:
        if path and (source := Source(path))._read() == content:
            return source
    except OSError:
        pass
    return Source(content, folder)
