"""ONNX Runtime alone, as a session's last resort."""

import re
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from whet._errors import InvalidArgument
from whet._progress import warn
from whet._session import runtime
from whet._session.request import Request

T = TypeVar("T")


_LONGEST_REASON = 400


def reason_of(error: Exception) -> str:
    """Its message on one line, for a warning."""
    line = " ".join(re.sub(r"(?<=[^:.\s])\n", ". ", str(error).strip()).split()).rstrip(":.")
    return line if len(line) <= _LONGEST_REASON else f"{line[:_LONGEST_REASON]}..."


class Fallback:
    """Its session is made on first use, with `sess_options`."""

    def __init__(self, request: Request) -> None:
        self.sess_options = request.sess_options
        self.runs = 0
        self._request = request
        self._session: Any = None
        self._first_warning = threading.Lock()

    def session(self) -> Any:
        # Two threads may both make one. A lock could be left held by a fork.
        if self._session is None:
            self._session = self._request.stock_session(self.sess_options)
        return self._session

    def run(self, call: Callable[[Any], T]) -> T:
        result = call(self.session())
        self.runs += 1
        return result

    def load_after(self, failure: Exception) -> Any:
        """The session, for a model that Whet has failed to load."""
        self.sess_options = self._request.sess_options
        session = self._after(failure, self.session)
        self.warn_once(f"ONNX Runtime runs {self._request.source.name}: {reason_of(failure)}")
        return session

    def run_after(self, failure: Exception, call: Callable[[Any], T], when: str) -> T:
        """Makes a call that Whet has failed. There is no warning if this fails too."""
        try:
            self.session()
        except Exception as error:
            raise runtime.catchable(failure, "Fail") from error
        result = self._after(failure, lambda: self.run(call))
        name = self._request.source.name
        self.warn_once(f"ONNX Runtime runs {name} {when}: {reason_of(failure)}")
        return result

    def warn_once(self, message: str) -> None:
        if self._first_warning.acquire(blocking=False):
            warn(message)

    def _after(self, failure: Exception, attempt: Callable[[], T]) -> T:
        """Where both find fault with the same thing, Whet's users get it in Whet's words."""
        try:
            return attempt()
        except Exception as theirs:
            if self._request.patched or not isinstance(failure, InvalidArgument):
                raise
            raise runtime.catchable(failure, type(theirs).__name__) from None
