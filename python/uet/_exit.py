"""Leaving groups before the process ends, while their sends still have their buffers."""

import atexit
import os
import sys
import threading
from typing import Protocol
from weakref import WeakKeyDictionary


class _Group(Protocol):
    def _leave(self) -> None: ...


# Each with the process that it belongs to.
_OPEN: WeakKeyDictionary[_Group, int] = WeakKeyDictionary()
_HOOKED_PROCESSES: set[int] = set()


def leave_at_exit(group: _Group) -> None:
    _OPEN[group] = process = os.getpid()
    # A child of multiprocessing ends by `os._exit`, and runs only that module's own finalizers.
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process() and process not in _HOOKED_PROCESSES:
        from multiprocessing.util import Finalize

        _HOOKED_PROCESSES.add(process)
        Finalize(None, _leave_unless_in_use, exitpriority=0)


def _leave_unless_in_use() -> None:
    """Those finalizers run before the child waits for its other threads."""
    if all(thread.daemon or thread is threading.current_thread() for thread in threading.enumerate()):
        _leave_all()


@atexit.register
def _leave_all() -> None:
    for group, process in list(_OPEN.items()):
        if process == os.getpid():
            group._leave()
