"""Exchanging a few bytes through PyTorch's store, with work for it that grows as the number of ranks."""

import logging
import secrets
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from .._errors import Error

# Once all ranks have come, one that takes longer over a step has died.
_STEP_SECONDS = 30


class Meeting:
    def __init__(self, store: Any, rank: int, size: int, seconds: float) -> None:
        self._store, self.rank, self.size, self._steps = store, rank, size, 0
        self._prefix = self._choose_prefix(seconds) if rank == 0 else self._learn_prefix(seconds)

    def exchange(self, ours: bytes | Error, decide: Callable[[list[bytes]], list[bytes]]) -> bytes:
        """Rank 0 makes each rank's answer from what all have said. Any rank's error is raised on all."""
        step, self._steps = f"{self._prefix}/{self._steps}", self._steps + 1
        said = _failed(f"rank {self.rank} cannot start: {ours}") if isinstance(ours, Error) else b"+" + ours
        self._store.set(f"{step}/from/{self.rank}", said)
        if self.rank == 0:
            try:
                heard = [self._take(f"{step}/from/{rank}", rank, _STEP_SECONDS) for rank in range(self.size)]
                answers = [b"+" + answer for answer in decide(heard)]
            except Error as error:
                answers = [_failed(str(error))] * self.size
            for rank, answer in enumerate(answers):
                self._store.set(f"{step}/to/{rank}", answer)
        try:
            return self._take(f"{step}/to/{self.rank}", 0, 2 * _STEP_SECONDS)
        except Error:
            self._stay_for_readers(step, self.size)
            if isinstance(ours, Error):
                raise ours from None
            raise

    def _take(self, key: str, writer: int, seconds: float) -> bytes:
        try:
            self._store.wait([key], timedelta(seconds=seconds))
            value: bytes = self._store.get(key)
        except RuntimeError as error:
            message = (
                f"rank {writer} is silent at start-up: check that it is running, and see its log ({error})"
            )
            raise Error("rendezvous", message) from None
        if not value.startswith(b"+"):
            raise Error("rendezvous", value[1:].decode())
        return value[1:]

    def _stay_for_readers(self, step: str, readers: int) -> None:
        """The store may end with rank 0's process, which is about to get an error."""
        deadline = time.monotonic() + 2
        try:
            self._store.add(f"{step}/read", 1)
            while (
                self.rank == 0
                and self._store.add(f"{step}/read", 0) < readers
                and time.monotonic() < deadline
            ):
                time.sleep(0.01)
        except RuntimeError:
            pass

    def _choose_prefix(self, seconds: float) -> str:
        """A fresh one, as the store may hold the keys of earlier attempts, of any size and cut short anywhere."""
        self._prefix, start, reminder = f"uet/{secrets.token_hex(8)}", time.monotonic(), _STEP_SECONDS
        missing = list(range(1, self.size))
        while missing := [rank for rank in missing if not self._welcome(rank)]:
            waited = time.monotonic() - start
            names = ", ".join(f"rank {rank}" for rank in missing[:16])
            names += f" and {len(missing) - 16} more" * (len(missing) > 16)
            if waited > seconds:
                message = f"{names} did not join in {seconds:g} s: check that each is running"
                self._store.set(f"{self._prefix}/begun", _failed(message))
                self._stay_for_readers(self._prefix, self.size - len(missing))
                raise Error("rendezvous", message)
            if waited > reminder:
                reminder *= 2
                logging.getLogger("uet").warning("rank 0 is still waiting for %s to join", names)
            time.sleep(0.002 + min(waited / 50, 0.5))
        self._store.set(f"{self._prefix}/begun", b"+")
        return self._prefix

    def _welcome(self, rank: int) -> bool:
        """Answers a rank's latest hello. Returns whether it has the prefix."""
        if self._store.check([f"{self._prefix}/here/{rank}"]):
            return True
        if self._store.check([f"uet/hello/{rank}"]):
            self._store.set(
                f"uet/welcome/{self._store.get(f'uet/hello/{rank}').decode()}", f"+{self._prefix}"
            )
        return False

    def _learn_prefix(self, seconds: float) -> str:
        self._store.set(f"uet/hello/{self.rank}", nonce := secrets.token_hex(8))
        prefix = self._take(f"uet/welcome/{nonce}", 0, seconds).decode()
        self._store.set(f"{prefix}/here/{self.rank}", "")
        # The steps have a short timeout, and so begin only when the last rank has come.
        try:
            self._take(f"{prefix}/begun", 0, seconds + _STEP_SECONDS)
        except Error:
            self._stay_for_readers(prefix, 0)
            raise
        return prefix


def _failed(reason: str) -> bytes:
    return b"-" + reason.encode(errors="replace")
