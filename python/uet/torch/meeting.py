"""Exchanging a few bytes through PyTorch's store, with work for it that grows as the number of ranks."""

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
        self._prefix = self._choose_prefix(seconds) if rank == 0 else self._learn_prefix()

    def exchange(self, ours: bytes | Error, decide: Callable[[list[bytes]], list[bytes]]) -> bytes:
        """Rank 0 makes each rank's answer from what all have said. Any rank's error is raised on all."""
        step, self._steps = f"{self._prefix}/{self._steps}", self._steps + 1
        failure = f"rank {self.rank} cannot start: {ours}"
        self._store.set(f"{step}/from/{self.rank}", _failed(failure) if isinstance(ours, Error) else b"+" + ours)
        if self.rank == 0:
            try:
                said = [self._take(f"{step}/from/{rank}", rank, _STEP_SECONDS) for rank in range(self.size)]
                answers = [b"+" + answer for answer in decide(said)]
            except Error as error:
                answers = [_failed(str(error))] * self.size
            for rank, answer in enumerate(answers):
                self._store.set(f"{step}/to/{rank}", answer)
        try:
            return self._take(f"{step}/to/{self.rank}", 0, 2 * _STEP_SECONDS)
        except Error:
            self._stay_for_readers(step)
            if isinstance(ours, Error):
                raise ours from None
            raise

    def _take(self, key: str, writer: int, seconds: float) -> bytes:
        try:
            self._store.wait([key], timedelta(seconds=seconds))
            value: bytes = self._store.get(key)
        except RuntimeError as error:
            message = f"rank {writer} fell silent at start-up: see its log for why ({error})"
            raise Error("rendezvous", message) from None
        if not value.startswith(b"+"):
            raise Error("rendezvous", value[1:].decode())
        return value[1:]

    def _stay_for_readers(self, step: str) -> None:
        """The store may end with rank 0's process, which is about to get an error."""
        deadline = time.monotonic() + 2
        try:
            self._store.add(f"{step}/read", 1)
            while self.rank == 0 and self._store.add(f"{step}/read", 0) < self.size and time.monotonic() < deadline:
                time.sleep(0.01)
        except RuntimeError:
            pass

    def _choose_prefix(self, seconds: float) -> str:
        """A fresh one, as the store may hold the keys of earlier attempts, of any size and cut short anywhere."""
        store, prefix, deadline = self._store, f"uet/{secrets.token_hex(8)}", time.monotonic() + seconds
        for rank in range(1, self.size):
            while not store.check([f"{prefix}/here/{rank}"]):
                if time.monotonic() > deadline:
                    raise Error(
                        "rendezvous", f"rank {rank} did not join in {seconds:g} s: check that it is running"
                    )
                store.set(f"uet/welcome/{store.get(f'uet/hello/{rank}').decode()}", prefix)
                time.sleep(0.002)
        store.set(f"{prefix}/begun", "")
        return prefix

    def _learn_prefix(self) -> str:
        self._store.set(f"uet/hello/{self.rank}", nonce := secrets.token_hex(8))
        prefix = str(self._store.get(f"uet/welcome/{nonce}").decode())
        self._store.set(f"{prefix}/here/{self.rank}", "")
        # The steps have a short timeout, and so begin only when the last rank has come.
        self._store.get(f"{prefix}/begun")
        return prefix


def _failed(reason: str) -> bytes:
    return b"-" + reason.encode(errors="replace")
