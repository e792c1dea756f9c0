from typing import NamedTuple

from . import _native
from ._errors import Error


class Message(NamedTuple):
    """Who sent what was received, and how many elements it had."""

    source: int
    elements: int


class _BaseRequest:
    _handle: _native.Request

    def _block(self) -> None:
        try:
            self._handle.wait(None)
        except BaseException:
            # After Ctrl-C the caller has no request, and must have its buffers back.
            self._handle.cancel()
            raise

    def wait(self, timeout: float | None = None) -> bool:
        """Whether it ended within `timeout` seconds. It raises the operation's error, if any."""
        return self._handle.wait(timeout) is not None

    def test(self) -> bool:
        """Whether it has ended."""
        return self.wait(0)

    def cancel(self) -> None:
        """Gives the buffers back at once."""
        self._handle.cancel()


class Request(_BaseRequest):
    """A group's operation. Leave its buffers alone until it has ended.

    Cancelling it, or dropping it before it has ended, fails the whole group if it is a collective.
    """

    _handle: _native.Request

    def __init__(self, native: _native.Request, wait: bool) -> None:
        self._handle = native
        if wait:
            self._block()

    @property
    def message(self) -> Message:
        """What a receive that has ended received."""
        if (ended := self._handle.wait(0)) is None:
            raise Error("invalid", "the receive has not ended: wait for it first")
        return Message(*ended)
