import json
import math
import secrets
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self, TypeAlias

from . import _native
from ._arguments import optional_unsigned, seconds, unsigned
from ._element import encode
from ._errors import Error
from ._peer import Peer
from ._region import Region
from ._request import EndpointRequest
from ._settings import Settings, as_text

if TYPE_CHECKING:
    from typing_extensions import Buffer

AtomicOp: TypeAlias = Literal[
    "sum", "difference", "product", "min", "max", "and", "or", "xor", "read", "write"
]


class Envelope(NamedTuple):
    """A message that has arrived. `length` is that of the whole message in bytes, even if it was truncated."""

    peer: Peer
    tag: int | None
    length: int
    data: int | None
    truncated: bool


class Immediate(NamedTuple):
    """A write with immediate data that has landed: `length` bytes, in the region with this key."""

    peer: Peer
    key: int
    length: int
    data: int


class Event(NamedTuple):
    """A peer has connected to this endpoint, or a connected peer has closed or died."""

    kind: Literal["joined", "left"]
    peer: Peer


def _no_result(_: _native.Completion) -> None:
    return None


class Endpoint:
    """Sends and receives messages, and uses its peers' memory, with no group. Any thread may use it.

    A call blocks unless `wait` is false, and returns a request whose `result()` is what it received or
    fetched. It fails after `timeout` seconds, by default `UET_TIMEOUT`; but a receive that does not block
    has no default timeout. Buffers must be contiguous and under 4 GiB. Lengths and offsets are in bytes.
    """

    def __init__(self, ip: str | None = None, settings: Settings = None) -> None:
        """Opens it on one of this host's addresses, or else on the interface that `UET_IFNAME` chooses.

        `settings` take the place of the environment's variables.
        """
        self._endpoint = _native.Endpoint(ip, as_text(settings), secrets.randbits(64))

    @property
    def address(self) -> bytes:
        """What another endpoint needs for `add_peer` or `connect`."""
        return self._endpoint.address

    def add_peer(self, address: bytes) -> Peer:
        """Makes a peer known, without sending anything. The peer must add this endpoint too."""
        return self._peer(self._endpoint.add_peer(bytes(memoryview(address))))

    def add_foreign_peer(self, ip: str) -> Peer:
        """Makes another implementation of UET known. It answers to port 4793, so set `UET_PORT` to that."""
        return self._peer(self._endpoint.add_foreign_peer(ip))

    def connect(self, address: bytes, *, timeout: float | None = None) -> Peer:
        """Becomes a peer of an endpoint that has `UET_ACCEPT_PEERS`. Each end hears when the other leaves."""
        return self._connect(address, timeout, True).result()

    def connect_async(self, address: bytes, *, timeout: float | None = None) -> EndpointRequest[Peer]:
        """Starts `connect`. The request's result is the peer."""
        return self._connect(address, timeout, False)

    def remove_peer(self, peer: Peer) -> None:
        """Forgets a peer, and its messages that have not been received. Its operations fail."""
        self._endpoint.remove_peer(self._id(peer))

    def poll(self, timeout: float | None = 0) -> list[Event]:
        """The peers that have joined or left. It waits up to `timeout` seconds for one; `None` is for ever."""
        events = self._endpoint.poll(None if timeout is None else seconds(timeout))
        return [Event(kind, self._peer(peer)) for kind, peer in events]

    def fileno(self) -> int:
        """A descriptor for `selectors` or asyncio. It is readable when `poll` has events, or other work to do.

        It does not signal the end of a request, which can be awaited. Stop watching it before `close`.
        """
        return self._endpoint.fileno()

    def send(
        self,
        buffer: "Buffer",
        to: Peer,
        tag: int | None = None,
        *,
        data: int | None = None,
        timeout: float | None = None,
        wait: bool = True,
    ) -> EndpointRequest[None]:
        """Ends once the peer has the message. The tag and `data`, of 64 bits each, reach its envelope."""
        native = self._endpoint.send(
            buffer,
            self._id(to),
            optional_unsigned("tag", tag),
            optional_unsigned("data", data),
            self._timeout(timeout),
        )
        return EndpointRequest(native, wait, _no_result)

    def recv(
        self,
        buffer: "Buffer",
        source: Peer | None = None,
        tag: int | None = None,
        *,
        ignore: int = 0,
        truncate: bool = False,
        timeout: float | None = None,
        wait: bool = True,
    ) -> EndpointRequest[Envelope]:
        """Receives a message into the start of `buffer`, from any peer unless `source` is given.

        Without a tag it takes only untagged messages. The bits that are set in `ignore` are left out when
        tags are compared. A message that is too long is an error, unless `truncate` asks for its start.
        """
        matching = self._matching(source, tag, ignore)
        native = self._endpoint.recv(buffer, matching, truncate, self._receive_timeout(timeout, wait))
        return EndpointRequest(native, wait, self._envelope)

    def peek(self, source: Peer | None = None, tag: int | None = None, *, ignore: int = 0) -> Envelope | None:
        """The message that such a receive would take now, if there is one. It never blocks."""
        found = self._endpoint.peek(self._matching(source, tag, ignore))
        return None if found is None else self._envelope(found)

    def register(self, buffer: "Buffer", *, read: bool = True, write: bool = False) -> Region:
        """Lets peers that have the key read or write `buffer`. Atomics need `write`, and fetching ones both."""
        return Region(self._endpoint, *self._endpoint.register(buffer, read, write))

    def write(
        self,
        buffer: "Buffer",
        to: Peer,
        key: int,
        offset: int = 0,
        *,
        immediate: int | None = None,
        timeout: float | None = None,
        wait: bool = True,
    ) -> EndpointRequest[None]:
        """Copies `buffer` into a peer's region. With `immediate`, the peer's `wait_immediate` hears of it."""
        at, immediate = self._location(to, key, offset), optional_unsigned("immediate", immediate)
        native = self._endpoint.write(buffer, at, immediate, self._timeout(timeout))
        return EndpointRequest(native, wait, _no_result)

    def wait_immediate(
        self, *, timeout: float | None = None, wait: bool = True
    ) -> EndpointRequest[Immediate]:
        """Ends once all of a write with immediate data has landed, in any region of this endpoint."""
        native = self._endpoint.wait_immediate(self._receive_timeout(timeout, wait))
        return EndpointRequest(native, wait, self._immediate)

    def read(
        self,
        buffer: "Buffer",
        source: Peer,
        key: int,
        offset: int = 0,
        *,
        timeout: float | None = None,
        wait: bool = True,
    ) -> EndpointRequest[None]:
        """Fills `buffer` from a peer's region."""
        native = self._endpoint.read(buffer, self._location(source, key, offset), self._timeout(timeout))
        return EndpointRequest(native, wait, _no_result)

    def atomic(
        self,
        operands: "Buffer",
        to: Peer,
        key: int,
        offset: int = 0,
        op: AtomicOp = "sum",
        *,
        timeout: float | None = None,
        wait: bool = True,
    ) -> EndpointRequest[None]:
        """Combines an array with as many elements of its type in a peer's region, atomically for each."""
        native = self._endpoint.atomic(operands, self._location(to, key, offset), op, self._timeout(timeout))
        return EndpointRequest(native, wait, _no_result)

    def fetch(
        self,
        operand: "Buffer",
        to: Peer,
        key: int,
        offset: int = 0,
        op: AtomicOp = "sum",
        *,
        timeout: float | None = None,
        wait: bool = True,
    ) -> EndpointRequest[int | float]:
        """An atomic on one element, such as `numpy.int64(1)`. Its result is what the element was before."""
        element, bits = encode(operand)
        at = self._location(to, key, offset)
        native = self._endpoint.fetch(element, (bits, None), at, op, self._timeout(timeout))
        return EndpointRequest(native, wait, lambda done: element.decode(done.value))

    def compare_swap(
        self,
        expected: "Buffer",
        new: "Buffer",
        to: Peer,
        key: int,
        offset: int = 0,
        *,
        timeout: float | None = None,
        wait: bool = True,
    ) -> EndpointRequest[int | float]:
        """Stores `new` if the element equals `expected`. Its result is what the element was before."""
        element, new_bits = encode(new)
        expected_element, expected_bits = encode(expected)
        if expected_element != element:
            raise Error("invalid", "`expected` and `new` have different types: use one type")
        at = self._location(to, key, offset)
        native = self._endpoint.fetch(element, (new_bits, expected_bits), at, "write", self._timeout(timeout))
        return EndpointRequest(native, wait, lambda done: element.decode(done.value))

    def status(self) -> dict[str, Any]:
        """Counters for each peer and path, and whom each operation is waiting for."""
        return dict(json.loads(self._endpoint.status()))

    def close(self) -> None:
        """Closes its regions, fails its unfinished operations, and tells its connected peers."""
        self._endpoint.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _connect(self, address: bytes, timeout: float | None, wait: bool) -> EndpointRequest[Peer]:
        native = self._endpoint.connect(bytes(memoryview(address)), self._timeout(timeout))
        return EndpointRequest(native, wait, lambda done: self._peer(done.peer))

    def _peer(self, id: int) -> Peer:
        return Peer(id, self._endpoint.identity)

    def _id(self, peer: Peer) -> int:
        if not isinstance(peer, Peer) or peer._endpoint != self._endpoint.identity:
            raise Error(
                "invalid",
                f"{peer!r} is not a peer of this endpoint: use one from its add_peer, connect or poll",
            )
        return peer.id

    def _location(self, peer: Peer, key: int, offset: int) -> tuple[int, int, int]:
        if isinstance(key, Region):
            raise Error("invalid", "a region belongs to the endpoint that registered it: pass its `key`")
        return self._id(peer), unsigned("key", key), unsigned("offset", offset)

    def _matching(
        self, source: Peer | None, tag: int | None, ignore: int
    ) -> tuple[int | None, int | None, int]:
        if ignore and tag is None:
            raise Error("invalid", "`ignore` applies to a tag: give one")
        return (
            None if source is None else self._id(source),
            optional_unsigned("tag", tag),
            unsigned("ignore", ignore),
        )

    def _timeout(self, timeout: float | None) -> float:
        return self._endpoint.timeout if timeout is None else seconds(timeout)

    def _receive_timeout(self, timeout: float | None, wait: bool) -> float:
        return math.inf if timeout is None and not wait else self._timeout(timeout)

    def _envelope(self, done: _native.Completion) -> Envelope:
        return Envelope(self._peer(done.peer), done.tag, done.length, done.data, done.truncated)

    def _immediate(self, done: _native.Completion) -> Immediate:
        return Immediate(self._peer(done.peer), done.tag or 0, done.length, done.data or 0)
