"""Waiting for requests in an asyncio event loop, with one descriptor for all of a loop's requests."""

import asyncio
import weakref

from . import _native


class _Dispatcher:
    """Resumes the tasks of one loop. The loop's reader is what keeps it alive."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._queue = _native.WakeQueue()
        # A request has room for one waker, so the tasks that await it share one. The key is the request's id.
        self._waiters: dict[int, tuple[_native.TokenWaker, set[asyncio.Event]]] = {}
        loop.add_reader(self._queue.fileno(), self._dispatch)

    async def wait(self, request: _native.EndpointRequest) -> None:
        token, woken = id(request), asyncio.Event()
        waker, events = self._waiters.setdefault(token, (self._queue.waker(token), set()))
        events.add(woken)
        try:
            while not request.poll(waker):
                await woken.wait()
                woken.clear()
        finally:
            events.remove(woken)
            if not events:
                del self._waiters[token]

    def _dispatch(self) -> None:
        for token in self._queue.take():
            if token in self._waiters:
                _, events = self._waiters[token]
                for woken in events:
                    woken.set()


_DISPATCHERS: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, weakref.ref[_Dispatcher]] = (
    weakref.WeakKeyDictionary()
)


async def wait(request: _native.EndpointRequest) -> None:
    """Returns once the request has ended. Cancelling the task cancels the request."""
    loop = asyncio.get_running_loop()
    reference = _DISPATCHERS.get(loop)
    dispatcher = None if reference is None else reference()
    if dispatcher is None:
        dispatcher = _Dispatcher(loop)
        _DISPATCHERS[loop] = weakref.ref(dispatcher)
    try:
        await dispatcher.wait(request)
    except asyncio.CancelledError:
        request.cancel()
        raise
