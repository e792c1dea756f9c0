"""The process group: PyTorch's methods as the transport's collectives."""

import atexit
import os
import weakref
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch._C._distributed_c10d import Backend
from torch.distributed import ProcessGroup, ReduceOp

from .. import _native
from .._errors import Error
from .._exit import leave, leave_at_exit
from .tensors import Staging, op_name, scale
from .work import Memory, UetWork, Watcher

Tensors: TypeAlias = list[Tensor]
# The arguments of one native call: its input and output, and the rest by name.
_Call: TypeAlias = tuple[object, object, dict[str, Any]]
# PyTorch's tags are positive 32-bit integers, so no user has this one.
_ROLL_CALL = 2**32 - 1
_OPEN: "weakref.WeakSet[ProcessGroupUet]" = weakref.WeakSet()


class _Stub(Backend):
    """Parts of PyTorch look for a Backend inside a group. Reading these from the base class crashes."""

    supports_splitting = supports_coalescing = supports_time_estimate = property(lambda _: False)
    supports_shrinking = supports_reconfigure = supports_window = property(lambda _: False)


def _memory(tensors: Iterable[Tensor]) -> list[range]:
    def span(tensor: Tensor) -> range:
        last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
        return range(tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size())

    return [span(tensor) for tensor in tensors if tensor.layout == torch.strided and tensor.numel()]


def _reduction(opts: Any, tensor: Tensor) -> dict[str, Any]:
    return {"op": op_name(getattr(opts, "reduceOp", ReduceOp.SUM if opts is None else opts), tensor.dtype)}


def _root(opts: Any) -> int:
    return int(getattr(opts, "rootRank", opts or 0))


def _times_out(request: _native.Request, seconds: float) -> bool:
    request.set_timeout(seconds)
    try:
        request.wait(None)
    except Error as error:
        if error.kind != "timeout":
            raise
        return True
    return False


def _listed(tensors: Any) -> Tensors:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


class ProcessGroupUet(ProcessGroup):
    def __init__(self, native: _native.Group, timeout: timedelta) -> None:
        super().__init__(native.rank, native.size)
        self.native, self._seconds, self._process = native, timeout.total_seconds(), os.getpid()
        self._watcher = Watcher()
        # Dropping a message would cancel it. They may end in any order, so the watcher does not have them.
        self._messages: list[UetWork] = []
        try:
            self._stub = _Stub(native.rank, native.size)
        except TypeError:
            raise Error(
                "invalid", f"the backend uet needs a later PyTorch than {torch.__version__}: 2.14 works"
            ) from None
        self._register_backend(torch.device("cpu"), ProcessGroup.BackendType.CUSTOM, self._stub)
        self._set_default_backend(ProcessGroup.BackendType.CUSTOM)
        _OPEN.add(self)
        leave_at_exit(self, native)

    def _run(
        self, kind: str, opts: Any, inputs: Tensors, outputs: Tensors, plan: Callable[[Staging], list[_Call]]
    ) -> UetWork:
        is_async = getattr(opts, "asyncOp", True)
        memory = (_memory(inputs), _memory(outputs)) if is_async or self._watcher.queue else ([], [])
        if self._watcher.queue:
            self._watcher.wait_for_users_of(memory)
        staging = Staging()
        try:
            calls = plan(staging)
        except Exception:
            self.native.skip_call()
            raise
        requests = [self.native.start(kind, source, target, **more) for source, target, more in calls]
        return self._finish(
            UetWork(self.native, requests, staging.after, outputs, self._timeout(opts)), is_async, memory
        )

    def _timeout(self, opts: Any) -> float:
        seconds = opts.timeout.total_seconds() if hasattr(opts, "timeout") else 0
        return seconds if seconds > 0 else self._seconds

    def _finish(self, work: UetWork, is_async: bool, memory: Memory) -> UetWork:
        if is_async:
            self._watcher.add(work, memory)
            return work
        try:
            work.wait()
        except KeyboardInterrupt:
            self.native.abort("interrupted")
            raise
        return work

    def _check_parts(self, parts: Tensors, like: Tensor) -> Tensors:
        if len(parts) != self.native.size or any(part.numel() != like.numel() for part in parts):
            sizes = [part.numel() for part in parts]
            raise Error(
                "invalid",
                f"the list needs {self.native.size} tensors of {like.numel()} elements, not {sizes}",
            )
        return parts

    def allreduce(self, tensors: Tensors, opts: Any = None) -> UetWork:
        tensors = _listed(tensors)
        return self._run(
            "allreduce",
            opts,
            [],
            tensors,
            lambda s: [(None, s.write(t), _reduction(opts, t)) for t in tensors],
        )

    def broadcast(self, tensors: Tensors, opts: Any = None) -> UetWork:
        tensors, root = _listed(tensors), {"root": _root(opts)}
        return self._run(
            "broadcast", opts, [], tensors, lambda s: [(None, s.write(t), root) for t in tensors]
        )

    def reduce(self, tensors: Tensors, opts: Any = None) -> UetWork:
        def call(s: Staging, tensor: Tensor) -> _Call:
            more = {"root": _root(opts), **_reduction(opts, tensor)}
            is_root = _root(opts) == self.native.rank
            return (None, s.write(tensor), more) if is_root else (s.read(tensor), s.unused(tensor), more)

        return self._run("reduce", opts, [], tensors, lambda s: [call(s, tensor) for tensor in tensors])

    def allgather(self, outputs: list[Tensors], inputs: Tensors, opts: Any = None) -> UetWork:
        def plan(s: Staging) -> list[_Call]:
            pairs = zip(inputs, outputs, strict=True)
            return [(s.read(ours), s.write_all(self._check_parts(parts, ours)), {}) for ours, parts in pairs]

        return self._run("allgather", opts, inputs, [part for parts in outputs for part in parts], plan)

    def allgather_coalesced(self, outputs: list[Tensors], inputs: Tensors, opts: Any = None) -> UetWork:
        return self.allgather([list(parts) for parts in zip(*outputs, strict=True)], inputs, opts)

    def all_gather_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> UetWork:
        def plan(s: Staging) -> list[_Call]:
            return [(s.read(ours), s.write(whole), {}) for ours, whole in zip(inputs, outputs, strict=True)]

        return self._run("allgather", opts, inputs, outputs, plan)

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> UetWork:
        return self.all_gather_single_coalesced([output], [input], opts)

    def reduce_scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any = None) -> UetWork:
        def plan(s: Staging) -> list[_Call]:
            pairs = zip(inputs, outputs, strict=True)
            return [
                (s.read_all(self._check_parts(parts, out)), s.write(out), _reduction(opts, out))
                for parts, out in pairs
            ]

        return self._run("reduce_scatter", opts, [part for parts in inputs for part in parts], outputs, plan)

    def reduce_scatter_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> UetWork:
        def call(s: Staging, whole: Tensor, out: Tensor) -> _Call:
            # In place, the other parts of the input would be overwritten.
            is_shared = whole.untyped_storage().data_ptr() == out.untyped_storage().data_ptr()
            return s.read(whole.clone() if is_shared else whole), s.write(out), _reduction(opts, out)

        return self._run(
            "reduce_scatter",
            opts,
            inputs,
            outputs,
            lambda s: [call(s, *pair) for pair in zip(inputs, outputs, strict=True)],
        )

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any = None) -> UetWork:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    def gather(self, outputs: list[Tensors], inputs: Tensors, opts: Any = None) -> UetWork:
        parts, (ours,) = outputs[0] if outputs else [], inputs

        def plan(s: Staging) -> list[_Call]:
            is_root = _root(opts) == self.native.rank
            whole = s.write_all(self._check_parts(parts, ours)) if is_root else s.unused(ours)
            return [(s.read(ours), whole, {"root": _root(opts)})]

        return self._run("gather", opts, inputs, parts, plan)

    def gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> UetWork:
        def plan(s: Staging) -> list[_Call]:
            whole = s.write(output) if _root(opts) == self.native.rank else s.unused(input)
            return [(s.read(input), whole, {"root": _root(opts)})]

        return self._run("gather", opts, [input], [] if output is None else [output], plan)

    def scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any = None) -> UetWork:
        parts, (ours,) = inputs[0] if inputs else [], outputs

        def plan(s: Staging) -> list[_Call]:
            is_root = _root(opts) == self.native.rank
            whole = s.read_all(self._check_parts(parts, ours)) if is_root else s.unused(ours)
            return [(whole, s.write(ours), {"root": _root(opts)})]

        return self._run("scatter", opts, parts, outputs, plan)

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> UetWork:
        counts = tuple([part.numel() * scale(part) for part in parts] for parts in (inputs, outputs))
        return self._run(
            "alltoall",
            opts,
            inputs,
            outputs,
            lambda s: [(s.read_all(inputs), s.write_all(outputs), {"counts": counts})],
        )

    def all_to_all_single(
        self, output: Tensor, input: Tensor, received: list[int], sent: list[int], opts: Any = None
    ) -> UetWork:
        def counts(tensor: Tensor, rows: list[int]) -> list[int]:
            rows = rows or [len(tensor) // self.native.size] * self.native.size
            return [count * tensor.shape[1:].numel() * scale(tensor) for count in rows]

        # Always with counts, as one rank may give none where another gives some.
        def plan(s: Staging) -> list[_Call]:
            return [
                (s.read(input), s.write(output), {"counts": (counts(input, sent), counts(output, received))})
            ]

        return self._run("alltoall", opts, [input], [output], plan)

    def barrier(self, opts: Any = None) -> UetWork:
        work = UetWork(self.native, [self.native.barrier()], [], [], self._timeout(opts))
        work.earlier = [earlier for earlier, _ in self._watcher.queue.copy()]
        return self._finish(work, getattr(opts, "asyncOp", True), ([], []))

    def _post(self, requests: list[_native.Request], staging: Staging, tensors: Tensors) -> UetWork:
        # Nobody may be waiting for it yet, so its time runs only in `wait`.
        work = UetWork(self.native, requests, staging.after, tensors, self._seconds, is_timed=False)
        if len(self._messages).bit_count() <= 1:
            self._messages = [other for other in self._messages if not other.is_completed()]
        self._messages.append(work)
        return work

    def send(self, tensors: Tensors, peer: int, tag: int = 0) -> UetWork:
        staging = Staging()
        requests = [self.native.send(staging.read(it), peer, tag, background=True) for it in tensors]
        return self._post(requests, staging, tensors)

    def recv(self, tensors: Tensors, peer: int | None, tag: int = 0) -> UetWork:
        staging = Staging()
        requests = [self.native.recv(staging.write(it), peer, tag, background=True) for it in tensors]
        return self._post(requests, staging, tensors)

    def recv_anysource(self, tensors: Tensors, tag: int = 0) -> UetWork:
        return self.recv(tensors, None, tag)

    def monitored_barrier(self, timeout: timedelta | None = None, wait_all_ranks: bool = False) -> None:
        """Rank 0 names all the ranks that did not come in time."""
        seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else self._seconds
        native = self.native
        if native.rank == 0:
            answers = {rank: native.recv(bytearray(), rank, _ROLL_CALL) for rank in range(1, native.size)}
            if absent := [rank for rank, answer in answers.items() if _times_out(answer, seconds)]:
                message = f"ranks {absent} failed to pass monitoredBarrier in {seconds:g} s"
                native.abort(message)
                raise Error("timeout", message)
        else:
            UetWork(native, [native.send(b"", 0, _ROLL_CALL)], [], [], self._seconds).wait()
        UetWork(native, [native.barrier()], [], [], self._seconds).wait()

    def set_timeout(self, timeout: timedelta) -> None:
        self._seconds = timeout.total_seconds()

    def getBackendName(self) -> str:
        return "uet"

    def shutdown(self) -> None:
        if self._process == os.getpid():
            self._watcher.stop()
            self.native.close(False)

    def abort(self) -> None:
        self.native.abort("ProcessGroup.abort was called")
        self.shutdown()

    allreduce_coalesced = allreduce
    # The names of earlier releases.
    _allgather_base = all_gather_single
    _reduce_scatter_base = reduce_scatter_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single


@atexit.register
def _leave_all() -> None:
    """Leaving comes first, since it ends the collectives which a watcher would wait for."""
    groups = [group for group in _OPEN if group._process == os.getpid()]
    leave([group.native for group in groups])
    for group in groups:
        group.shutdown()
