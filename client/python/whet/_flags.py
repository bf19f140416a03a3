"""Python's values as the text of the command line's flags."""

import datetime
import numbers
import os
from collections.abc import Iterable, Mapping

from whet._errors import InvalidArgument


def text_of(keyword: str, value: object) -> str:
    """A string, a path, a number or a duration."""
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds()
    if isinstance(value, str | bytes | os.PathLike):
        text = os.fsdecode(value)
    elif isinstance(value, numbers.Real) and not isinstance(value, bool):
        text = (
            f"{float(value):f}".rstrip("0").rstrip(".") if isinstance(value, float) else str(value)
        )
    else:
        raise TypeError(f"{keyword} takes text, a path or a number, not {type(value).__name__}")
    if not text or "\0" in text:
        raise InvalidArgument(f"{keyword} cannot be {text!r}")
    return text


def items_of(keyword: str, value: object) -> list[str]:
    """One value, or several in any collection."""
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping):
        return [text_of(keyword, item) for item in value]
    return [text_of(keyword, value)]


def assignments_of(keyword: str, value: object) -> list[str]:
    """NAME=VALUE, from that text, a list of such, or a dict. A value may be a range or a shape."""
    if not isinstance(value, Mapping):
        return items_of(keyword, value)
    return [f"{text_of(keyword, name)}={_size_of(keyword, size)}" for name, size in value.items()]


def _size_of(keyword: str, size: object) -> str:
    if not isinstance(size, range):
        return "x".join(items_of(keyword, size))
    if not size or size.step < 0:
        raise InvalidArgument(f"{keyword} takes a range that counts up, not {size}")
    return f"{size[0]}..{size[-1]}:{size.step}"
