import json
from array import array
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias

from . import _native
from ._arguments import optional_unsigned, unsigned
from ._exit import SENDS, leave_at_exit
from ._request import Request
from ._settings import Settings, as_text

if TYPE_CHECKING:
    from typing_extensions import Buffer

Op: TypeAlias = Literal["sum", "product", "min", "max", "average", "and", "or", "xor"]


class Communicator:
    """One rank of a group. Every rank makes the same collectives in the same order.

    A collective works on `data` in place, or reads it and writes `out`. "Parts" are equal runs of a
    buffer, one for each rank; in place, `data` has parts on every rank, and the rank's own part stands for
    the other buffer. A call blocks unless `wait` is false. Buffers must be contiguous.
    """

    def __init__(self, settings: Settings = None) -> None:
        """Joins the group that the environment describes. `settings` take its variables' place."""
        self._group = _native.Group(as_text(settings))
        leave_at_exit(self, self._group)

    @classmethod
    def _of(cls, group: _native.Group) -> Self:
        self = cls.__new__(cls)
        self._group = group
        leave_at_exit(self, group)
        return self

    @property
    def rank(self) -> int:
        return self._group.rank

    @property
    def size(self) -> int:
        return self._group.size

    def _run(self, kind: str, data: "Buffer", out: "Buffer | None", wait: bool, **more: Any) -> Request:
        source, target = (None, data) if out is None else (data, out)
        return Request(self._group.start(kind, source, target, background=not wait, **more), wait)

    def allreduce(
        self,
        data: "Buffer",
        op: Op = "sum",
        *,
        out: "Buffer | None" = None,
        precise: bool = False,
        wait: bool = True,
    ) -> Request:
        """Every rank gets the reduction. `precise` reduces in the order of the ranks, float16 in float32."""
        return self._run("allreduce", data, out, wait, op=op, precise=precise)

    def reduce_scatter(
        self,
        data: "Buffer",
        op: Op = "sum",
        *,
        out: "Buffer | None" = None,
        precise: bool = False,
        wait: bool = True,
    ) -> Request:
        """The input has parts. Each rank gets the reduction of its part."""
        return self._run("reduce_scatter", data, out, wait, op=op, precise=precise)

    def allgather(self, data: "Buffer", *, out: "Buffer | None" = None, wait: bool = True) -> Request:
        """The output has parts, and gets each rank's input."""
        return self._run("allgather", data, out, wait)

    def broadcast(
        self, data: "Buffer", root: int, *, out: "Buffer | None" = None, wait: bool = True
    ) -> Request:
        """Every rank gets the root's input."""
        return self._run("broadcast", data, out, wait, root=root)

    def reduce(
        self,
        data: "Buffer",
        root: int,
        op: Op = "sum",
        *,
        out: "Buffer | None" = None,
        precise: bool = False,
        wait: bool = True,
    ) -> Request:
        """The root gets the reduction."""
        return self._run("reduce", data, out, wait, op=op, precise=precise, root=root)

    def gather(self, data: "Buffer", root: int, *, out: "Buffer | None" = None, wait: bool = True) -> Request:
        """The root's output has parts, and gets each rank's input. Elsewhere `out` may be empty."""
        return self._run("gather", data, out, wait, root=root)

    def scatter(
        self, data: "Buffer", root: int, *, out: "Buffer | None" = None, wait: bool = True
    ) -> Request:
        """The root's input has parts, and each rank gets its own. Elsewhere `data` may be empty."""
        return self._run("scatter", data, out, wait, root=root)

    def alltoall(self, data: "Buffer", *, out: "Buffer | None" = None, wait: bool = True) -> Request:
        """Both buffers have parts. Each rank gets its part of every rank's input."""
        return self._run("alltoall", data, out, wait)

    def alltoallv(
        self,
        data: "Buffer",
        sent: Sequence[int],
        received: Sequence[int],
        *,
        out: "Buffer | None" = None,
        wait: bool = True,
    ) -> Request:
        """The same with unequal parts: the elements that go to each rank, and come from each."""
        return self._run("alltoall", data, out, wait, counts=(sent, received))

    def barrier(self, *, wait: bool = True) -> Request:
        """Ends once every rank has called it."""
        return Request(self._group.barrier(background=not wait), wait)

    def send(self, data: "Buffer", to: int, tag: int = 0, *, wait: bool = True) -> Request:
        """Ends once the other rank has the message, which must be under 4 GiB."""
        to, tag = unsigned("to", to, 32), unsigned("tag", tag, 32)
        request = Request(self._group.send(data, to, tag, background=not wait), wait)
        if not wait:
            SENDS.add(request)
        return request

    def recv(
        self, buffer: "Buffer", source: int | None = None, tag: int = 0, *, wait: bool = True
    ) -> Request:
        """Receives the next message with this tag, from any rank unless `source` is given."""
        source, tag = optional_unsigned("source", source, 32), unsigned("tag", tag, 32)
        return Request(self._group.recv(buffer, source, tag, background=not wait), wait)

    def subgroup(self, ranks: Sequence[int]) -> Self:
        """The group of these ranks, numbered in this order. Only they call it."""
        return self._of(self._group.subgroup([unsigned("rank", rank, 32) for rank in ranks]))

    def split(self, colour: int, key: int = 0) -> Self:
        """A collective that makes a subgroup of the ranks of each colour, ordered by key and then by rank."""
        pairs = array("q", [colour, key] * self.size)
        self.allgather(pairs)
        alike = [rank for rank in range(self.size) if pairs[2 * rank] == colour]
        return self.subgroup(sorted(alike, key=lambda rank: pairs[2 * rank + 1]))

    def status(self) -> dict[str, Any]:
        """Figures for each peer and path, the time spent waiting for each rank, and what is waiting now."""
        return dict(json.loads(self._group.status()))

    def abort(self, reason: str) -> None:
        """Fails every operation of the group, now and later, on every rank."""
        self._group.abort(reason)

    def close(self) -> None:
        """Waits until every rank has closed the group, and checks that all made the same calls."""
        self._group.close(True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            self.abort(repr(error))
        self._group.close(error is None)


class Candidate:
    """A rank-to-be, for a program that has its own way to exchange a few bytes among its processes."""

    def __init__(self, settings: Settings = None) -> None:
        self._candidate = _native.Candidate(as_text(settings), False)

    @property
    def ticket(self) -> bytes:
        """What the other ranks need to know."""
        return self._candidate.ticket

    def join(self, rank: int, tickets: Sequence[bytes]) -> Communicator:
        """Takes every rank's ticket, in order. It blocks until the others have joined too."""
        return Communicator._of(self._candidate.join(unsigned("rank", rank, 32), tickets))
