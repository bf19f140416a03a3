from collections.abc import Iterable

_MOST_LISTED = 20


class Error(Exception):
    """A model cannot be loaded or run. Files that cannot be read raise OSError instead."""

    _code = 0  # What the compiled model returned to a session, if the failure lies there.


class InvalidArgument(Error, ValueError):  # noqa: N818 - ONNX Runtime's name for it.
    """A name, type, shape, index or file is wrong, or a loop ran on. The model stays usable."""


class Refused(Error):  # noqa: N818
    """The model may be valid, but Whet cannot compile it."""


def from_native(kind: str, code: int, message: str) -> Error:
    """What the extension raises for the Error of client/session/error.h."""
    error = {"bad input": InvalidArgument, "refused": Refused}.get(kind, Error)(message)
    error._code = code
    return error


def listed(names: Iterable[object]) -> str:
    quoted = [repr(name) for name in names]
    if len(quoted) > _MOST_LISTED:
        quoted[_MOST_LISTED:] = ["..."]
    return ", ".join(quoted) or "none"
