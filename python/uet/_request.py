from collections.abc import Callable, Generator
from typing import Any, Generic, NamedTuple, TypeVar

from . import _native
from ._errors import Error

_Result = TypeVar("_Result")


class Message(NamedTuple):
    """Who sent what was received, and how many elements it had."""

    source: int
    elements: int


class _BaseRequest:
    _handle: _native.Request | _native.EndpointRequest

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


class EndpointRequest(_BaseRequest, Generic[_Result]):
    """An endpoint's operation. Leave its buffer alone until it has ended.

    Dropping it before then cancels it. A message that is under way then fails at both ends.
    """

    _handle: _native.EndpointRequest

    def __init__(
        self, native: _native.EndpointRequest, wait: bool, decode: Callable[[_native.Completion], _Result]
    ) -> None:
        self._handle = native
        self._decode = decode
        if wait:
            self._block()

    def result(self) -> _Result:
        """Waits for the operation to end. Returns what it received or fetched, or raises its error."""
        completion = self._handle.wait(None)
        assert completion is not None
        return self._decode(completion)

    def __await__(self) -> Generator[Any, None, _Result]:
        """`result` for asyncio. Cancelling the task that awaits it cancels the operation."""
        # Importing asyncio is slow, and most programs never need it.
        from . import _asyncio

        yield from _asyncio.wait(self._handle).__await__()
        return self.result()
