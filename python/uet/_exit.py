"""Leaving groups before the process ends, while their sends still have their buffers."""

import atexit
import os
import sys
import threading
from collections.abc import Callable
from typing import Protocol
from weakref import WeakKeyDictionary, WeakSet

from . import _native
from ._errors import Error


class _Send(Protocol):
    def test(self) -> bool: ...


# The owner of each group, with the process that it belongs to.
_OPEN: WeakKeyDictionary[object, tuple[_native.Group, int]] = WeakKeyDictionary()
SENDS: WeakSet[_Send] = WeakSet()
_HOOKED_PROCESSES: set[int] = set()


def leave_at_exit(owner: object, group: _native.Group) -> None:
    _OPEN[owner] = group, (process := os.getpid())
    # A child of multiprocessing ends by `os._exit`, and runs only that module's own finalizers.
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process() and process not in _HOOKED_PROCESSES:
        from multiprocessing.util import Finalize

        _HOOKED_PROCESSES.add(process)
        Finalize(None, _leave_unless_in_use, exitpriority=0)


def leave(groups: list[_native.Group]) -> None:
    """The groups that have sends to wait for go last, and wait side by side."""
    for group in sorted(groups, key=_native.Group.begin_leaving):
        group.close(False)


def _leave_all() -> None:
    leave([group for group, process in list(_OPEN.values()) if process == os.getpid()])


def _leave_unless_in_use() -> None:
    """The finalizers run before a child waits for its other threads."""
    if all(thread.daemon or thread is threading.current_thread() for thread in threading.enumerate()):
        _leave_all()


def _is_running(send: _Send) -> bool:
    try:
        return not send.test()
    except Error:
        return False


def _leave_if_sending() -> None:
    """Otherwise the interpreter's end drops the groups, or else the library's own exit handler leaves them."""
    if any(map(_is_running, list(SENDS))):
        _leave_all()


class _AfterExitHandlers:
    """`atexit` drops its handlers once it has called all of them. Those that run after ours may still use a group."""

    def __init__(self, action: Callable[[], None]) -> None:
        self._action, self._is_exiting = action, False

    def __call__(self) -> None:
        self._is_exiting = True

    def __del__(self) -> None:
        if self._is_exiting:
            self._action()


atexit.register(_AfterExitHandlers(_leave_if_sending))
