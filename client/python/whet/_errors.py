from collections.abc import Iterable

_MOST_LISTED = 20


class Error(Exception):
    """A model cannot be loaded or run. Files that cannot be read raise OSError instead."""


class InvalidArgument(Error, ValueError):  # noqa: N818 - ONNX Runtime's name for it.
    """A name, type, shape, index or file is wrong, or a loop ran on. The model stays usable."""


def listed(names: Iterable[object]) -> str:
    quoted = [repr(name) for name in names]
    if len(quoted) > _MOST_LISTED:
        quoted[_MOST_LISTED:] = ["..."]
    return ", ".join(quoted) or "none"
