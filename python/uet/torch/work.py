"""Operations as PyTorch waits for them."""

import re
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from itertools import product
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch._C._distributed_c10d import Work

from .. import _native
from .._errors import Error

# What an operation reads, and what it writes.
Memory: TypeAlias = tuple[list[range], list[range]]


class _Thread(threading.local):
    """While a thread runs a future's callbacks, the watcher may be that thread, or be waiting for it."""

    is_calling_back = False


_THREAD = _Thread()


def _in_pytorchs_terms(timeout: Error, seconds: float) -> Error:
    """Scripts look for "timed out", and it is the group's timeout that counts, not UET_TIMEOUT."""
    text = re.sub(
        r": still waiting for (.*?) after \S+:", r", waiting for ranks (\1):", str(timeout), count=1
    )
    where = " in" if text.startswith("call") else ":"
    return Error(
        "timeout",
        f"timed out after {seconds:g} s{where} {text.replace(' (UET_TIMEOUT)', '')}",
        rank=timeout.rank,
    )


class UetWork(Work):
    def __init__(
        self,
        group: _native.Group,
        requests: Sequence[_native.Request],
        after: Sequence[Callable[[], object]],
        outputs: list[Tensor],
        seconds: float,
        is_timed: bool = True,
    ) -> None:
        super().__init__()
        self._group, self._requests, self._after, self._outputs = group, requests, after, outputs
        self._seconds, self._started = seconds, time.monotonic()
        # The timeout that an error speaks of, which `wait` may shorten.
        self._limit = seconds
        self._deadline = self._started + seconds if is_timed else float("inf")
        self._lock = threading.Lock()
        self._error: Exception | None = None
        self._future: torch.futures.Future[list[Tensor]] | None = None
        self.has_ended = False
        self.message = (0, 0)
        self.is_watched = False
        # It does not end before they have.
        self.earlier: list[UetWork] = []

    def settle(self, seconds: float) -> bool:
        """Whether it ends within that time. At the group's timeout it ends by failing the group."""
        if self.has_ended:
            return True
        until, error = time.monotonic() + seconds, None
        try:
            for request in self._requests:
                while (message := request.wait(min(until, self._deadline) - time.monotonic())) is None:
                    if until < self._deadline:
                        return False
                    self._expire()
                self.message = message
            if not all(work.settle(until - time.monotonic()) for work in self.earlier):
                return False
        except Error as failure:
            error = failure
            if failure.kind == "timeout":
                # A message that times out would fail alone.
                self._group.abort(str(failure))
                error = _in_pytorchs_terms(failure, self._limit)
        self._end(error)
        return True

    def _expire(self) -> None:
        """The library has the last word: it leaves out pauses of the process, and finds the ranks at fault."""
        seconds = min(self._deadline, time.monotonic()) - self._started
        for request in self._requests:
            request.set_timeout(seconds)
        self._deadline = float("inf")

    def _end(self, error: Exception | None) -> None:
        with self._lock:
            if self.has_ended:
                return
            if error is None and self._after:
                try:
                    with torch.inference_mode():
                        for step in self._after:
                            step()
                except RuntimeError as failure:
                    error = failure
            self._error, self._requests, self._after, self.earlier, self.has_ended = error, (), (), [], True
            future = self._future
        if future is not None:
            self._resolve(future)

    def _resolve(self, future: Any) -> None:
        was_calling_back, _THREAD.is_calling_back = _THREAD.is_calling_back, True
        try:
            if self._error is None:
                future.set_result(self._outputs)
            else:
                future.set_exception(self._error)
        finally:
            _THREAD.is_calling_back = was_calling_back

    def wait(self, timeout: timedelta | None = None) -> bool:
        seconds = timeout.total_seconds() if timeout else self._seconds
        if not self.settle(seconds):
            self._limit = seconds
            self._expire()
            self.settle(float("inf"))
        if self._error is not None:
            raise self._error
        return True

    def is_completed(self) -> bool:
        return self.settle(0)

    def is_success(self) -> bool:
        return self._error is None

    def exception(self) -> Exception | None:
        return self._error

    def result(self) -> list[Tensor]:
        return self._outputs

    def _source_rank(self) -> int:
        return self.message[0]

    source_rank = _source_rank

    def get_future(self) -> torch.futures.Future[list[Tensor]]:
        with self._lock:
            if self._future is None:
                self._future = torch.futures.Future()
                if self.has_ended:
                    self._resolve(self._future)
                elif _THREAD.is_calling_back or not self.is_watched:
                    self._deadline = min(self._deadline, time.monotonic() + self._seconds)
                    threading.Thread(target=self.settle, args=(float("inf"),), daemon=True).start()
            future = self._future
        # DDP crashes on a future that was given an exception, but not on one chained to it.
        return future.then(lambda done: done.value())


class Watcher:
    """Sees asynchronous collectives to their end, in order, whether or not anybody waits for them."""

    def __init__(self) -> None:
        self.queue: deque[tuple[UetWork, Memory]] = deque()
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None
        self._is_stopping = False

    def add(self, work: UetWork, memory: Memory) -> None:
        work.is_watched = True
        with self._changed:
            self.queue.append((work, memory))
            if self._thread is None:
                self._thread = threading.Thread(target=self._watch, name="uet-watcher", daemon=True)
                self._thread.start()
            self._changed.notify()

    def wait_for_users_of(self, memory: Memory) -> None:
        """Collectives run side by side, so one must wait if either writes what the other uses."""
        for work, theirs in self.queue.copy():
            pairs = [*product(memory[1], theirs[0] + theirs[1]), *product(memory[0], theirs[1])]
            if any(a.start < b.stop and b.start < a.stop for a, b in pairs):
                work.settle(float("inf"))

    def stop(self) -> None:
        """Waits for what has been started."""
        with self._changed:
            self._is_stopping = True
            self._changed.notify()
        if self._thread not in (None, threading.current_thread()):
            self._thread.join()

    def _watch(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self.queue or self._is_stopping)
                if not self.queue:
                    return
            # A future's callback may raise, and the next future must be resolved all the same.
            with suppress(Exception):
                self.queue[0][0].settle(float("inf"))
            self.queue.popleft()
