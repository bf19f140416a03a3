"""Loads the library that is at a path now, whatever was there before.

The dynamic loader answers with a library that it already has if the path is spelled the same, or
else if the inode is the same. So every load spells the path in a new way, which finds a file that
was replaced; and a file that was overwritten in place, as by `cp`, is loaded from a copy.
"""

import ctypes as c
import itertools
import os
import platform
import shutil
import struct
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

from whet import _abi
from whet._description import read_description
from whet._errors import Error, InvalidArgument

_libc = c.CDLL(None)
_dlopen = c.CFUNCTYPE(c.c_void_p, c.c_char_p, c.c_int)(("dlopen", _libc))
_dlsym = c.CFUNCTYPE(c.c_void_p, c.c_void_p, c.c_char_p)(("dlsym", _libc))
_dlclose = c.CFUNCTYPE(c.c_int, c.c_void_p)(("dlclose", _libc))
_dlerror = c.CFUNCTYPE(c.c_char_p)(("dlerror", _libc))

# Magic, type, machine, and the offset, size and number of the section headers.
_ELF_HEADER = struct.Struct("<4s12xHH20xQ10xHH2x")
_ELF_SHARED = 3
_ELF_MACHINES = {62: "x86_64", 183: "aarch64"}

_loads = itertools.count(1)
# By device and inode: the file's stamp when the loader mapped it.
_mapped: dict[tuple[int, int], tuple[int, int]] = {}


def _stamp(file: BinaryIO) -> tuple[int, int]:
    status = os.fstat(file.fileno())
    return status.st_mtime_ns, status.st_size


def _check_loadable(path: Path, file: BinaryIO) -> None:
    """The loader crashes on a file that is cut short, and calls a foreign one missing."""
    header = file.read(_ELF_HEADER.size).ljust(_ELF_HEADER.size, b"\0")
    magic, kind, machine, sections_offset, section_bytes, sections = _ELF_HEADER.unpack(header)
    if magic != b"\x7fELF" or kind != _ELF_SHARED:
        raise InvalidArgument(
            f"{path} is not a shared library; make one with `whet compile MODEL -o OUT.so`"
        )
    if (theirs := _ELF_MACHINES.get(machine, "another architecture")) != platform.machine():
        raise InvalidArgument(f"{path} is for {theirs}, but this machine is {platform.machine()}")
    if sections_offset + section_bytes * sections > file.seek(0, os.SEEK_END):
        raise InvalidArgument(f"{path} is cut short")


def _descriptor_path(file: BinaryIO) -> Path:
    return Path(f"/proc/self/fd/{file.fileno()}")


def _new_spelling(path: Path) -> bytes:
    detour = f"{next(_loads):b}".replace("0", "/").replace("1", "./")
    return os.fsencode(f"{path.absolute().parent}/{detour}{path.name}")


def _is_mapped_with_other_contents(path: Path, file: BinaryIO) -> bool:
    status = os.fstat(file.fileno())
    identity = status.st_dev, status.st_ino
    if handle := _dlopen(_new_spelling(path), os.RTLD_LAZY | os.RTLD_NOLOAD):
        _dlclose(handle)
        return _mapped.setdefault(identity, _stamp(file)) != _stamp(file)
    _mapped[identity] = _stamp(file)
    return False


def _release(file: BinaryIO, stamp: tuple[int, int], undo: ExitStack) -> None:
    with file:
        # Overwriting a library changes its code in memory too, so none of that may run again.
        if _stamp(file) == stamp:
            undo.close()


class Library:
    """One hold on a compiled model's code, given up when this object is collected."""

    def __init__(self, path: Path) -> None:
        with ExitStack() as on_failure:
            file: BinaryIO = on_failure.enter_context(path.open("rb"))
            _check_loadable(path, file)
            # The loader would expand $LIB and its like.
            source = _descriptor_path(file) if "$" in str(path.absolute()) else path
            if _is_mapped_with_other_contents(source, file):
                with file as original:
                    file = on_failure.enter_context(os.fdopen(os.memfd_create("whet"), "w+b"))
                    original.seek(0)
                    shutil.copyfileobj(original, file)
                    file.flush()
                source = _descriptor_path(file)
            spelling = _new_spelling(source)
            self._handle = _dlopen(spelling, os.RTLD_NOW | os.RTLD_LOCAL)
            if not self._handle:
                reason = (_dlerror() or b"").removeprefix(spelling + b": ")
                raise Error(f"cannot load {path}: {_abi.text(reason)}")
            on_failure.pop_all()

        # What is to be done before the code goes, in reverse order. A forked child may do it too.
        self.undo = ExitStack()
        self.undo.callback(_dlclose, self._handle)
        # Not at exit, when a daemon thread may still be inside a run.
        weakref.finalize(self, _release, file, _stamp(file), self.undo).atexit = False

        self.path = path
        self._prefix = c.string_at(self._symbol(b"whet_model_name"))
        descriptor = c.POINTER(_abi.Descriptor)()
        _abi.check(self.function("describe")(c.byref(descriptor)))
        description = read_description(descriptor.contents)
        if description is None:
            version = _abi.text(descriptor.contents.whet_version)
            raise Error(f"{path} is from Whet {version}, and needs a newer Python package")
        self.description = description
        self.packed_bytes: int = descriptor.contents.packed_bytes

    def _symbol(self, name: bytes) -> int:
        address: int | None = _dlsym(self._handle, name)
        if address is None:
            raise InvalidArgument(f"{self.path} is not a model that Whet compiled")
        return address

    def function(self, name: str) -> Callable[..., _abi.Status]:
        """The result may be called only while this object lives, or from `undo`."""
        return _abi.PROTOTYPES[name](self._symbol(self._prefix + b"_" + name.encode()))
