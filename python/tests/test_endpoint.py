import asyncio
import ctypes
import gc
import math
import mmap
import os
import pickle
import select
import signal
import threading
import time
import weakref
from array import array
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest
import uet
from numpy.testing import assert_array_equal as assert_equal

# Only a failing test waits this long.
LIMIT = 120
SETTINGS = {"UET_TIMEOUT": LIMIT, "UET_PEER_TIMEOUT": LIMIT, "UET_ENTROPIES": 4}
# Python warns of a fork while any other thread runs, as an endpoint's does.
FORKS = pytest.mark.filterwarnings("ignore:.*use of fork.*:DeprecationWarning")


@pytest.fixture
def endpoint():
    """Opens endpoints on loopback, and closes them after the test."""
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(uet.Endpoint("127.0.0.1", SETTINGS | settings))


def introduce(a, b):
    return a, b, a.add_peer(b.address), b.add_peer(a.address)


@pytest.fixture
def pair(endpoint):
    """Two endpoints, the second as the first knows it, and the first as the second knows it."""
    return introduce(endpoint(), endpoint())


@contextmanager
def fails(kind, words):
    with pytest.raises(uet.Error, match=words) as raised:
        yield raised
    assert raised.value.kind == kind


def until(condition):
    deadline = time.monotonic() + LIMIT
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.001)
    return result


def is_exported(buffer):
    try:
        buffer.append(0)
    except BufferError:
        return True
    buffer.pop()
    return False


def test_foreign_peers_are_added_by_their_ip():
    settings = SETTINGS | {"UET_PORT": 4793}
    ips = [f"127.{network}.{os.getpid() >> 8 & 255}.{os.getpid() & 255}" for network in (77, 78)]
    with uet.Endpoint(ips[0], settings) as a, uet.Endpoint(ips[1], settings) as b:
        to_b, _ = a.add_foreign_peer(ips[1]), b.add_foreign_peer(ips[0])
        region = b.register(memory := bytearray(20_000), write=True)
        a.write(b"\x07" * 20_000, to_b, region.key)
        assert memory == b"\x07" * 20_000
        with pytest.raises(uet.Error, match="not an IP address"):
            a.add_foreign_peer("host")


def test_messages_match_by_tag_and_peer(pair, endpoint):
    a, b, to_b, from_a = pair
    c, _, c_to_b, from_c = introduce(endpoint(), b)
    c.send(b"c", c_to_b, 0x15)
    a.send(b"plain", to_b)
    a.send(b"tagged", to_b, 0x15, data=2**64 - 1)
    buffer = bytearray(6)
    expected = uet.Envelope(from_a, 0x15, 6, 2**64 - 1, False)
    assert b.peek(tag=1) is None and b.peek(from_a, 0x15) == expected
    assert b.recv(buffer, from_a, 0x15).result() == expected and buffer == b"tagged"
    assert b.recv(buffer, tag=0x10, ignore=0xF).result() == (from_c, 0x15, 1, None, False)
    assert b.recv(buffer).result() == (from_a, None, 5, None, False) and buffer == b"plaind"


def test_a_long_message_is_an_error_unless_it_may_be_truncated(pair):
    a, b, to_b, from_a = pair
    buffer = bytearray(2)
    for _ in range(2):
        a.send(b"abcdef", to_b)
    with fails("mismatch", "6 bytes does not fit") as raised:
        b.recv(buffer)
    assert raised.value.peer == from_a
    assert b.recv(buffer, truncate=True).result() == (from_a, None, 6, None, True) and buffer == b"ab"


@pytest.mark.parametrize(
    "make",
    [
        lambda: bytearray(16),
        lambda: memoryview(bytearray(32))[8:24],
        lambda: mmap.mmap(-1, 16),
        lambda: array("d", [0, 0]),
        lambda: (ctypes.c_uint32 * 4)(),
        lambda: np.zeros((2, 2), ">f4"),
        lambda: np.zeros((), np.complex128),
        lambda: np.zeros(1, [("Offset", "i8"), ("size", "i8")]),
    ],
)
def test_any_contiguous_buffer_serves(pair, make):
    a, b, to_b, _ = pair
    data, memory, copy, received = bytes(range(16)), make(), make(), make()
    with b.register(memory, write=True) as region:
        assert region.nbytes == 16
        a.write(data, to_b, region.key)
        a.read(copy, to_b, region.key)
    a.send(copy, to_b)
    b.recv(received)
    assert [memoryview(it).tobytes() for it in (memory, copy, received)] == [data] * 3


def test_large_transfers_survive_a_bad_network(endpoint):
    bad = {"UET_IMPAIR": "loss=2%,dup=2%,reorder=2%"}
    a, b, to_b, from_a = introduce(endpoint(**bad), endpoint(**bad))
    data = np.arange(400_000)
    memory, copy, received = np.zeros(400_001, data.dtype), np.zeros_like(data), np.zeros_like(data)
    key = b.register(memory, write=True).key
    sending, landing = a.send(data, to_b, wait=False), b.wait_immediate(wait=False)
    writing = a.write(data, to_b, key, 8, immediate=7, wait=False)
    assert landing.result() == (from_a, key, data.nbytes, 7)
    assert_equal(memory[1:], data)
    a.atomic(data, to_b, key, 8)
    a.read(copy, to_b, key, 8)
    assert_equal(copy, 2 * data)
    b.recv(received)
    assert_equal(received, data)
    assert sending.wait() and writing.wait() and a.status()["counters"]["retransmits"] > 0


@pytest.mark.parametrize("dtype", "bBhHiIlLqQefd")
def test_atomics_on_every_type(pair, dtype):
    a, b, to_b, _ = pair
    memory = np.full(3, 5, dtype)
    key, number, size = b.register(memory, write=True).key, memory.dtype.type, memory.itemsize
    low = 0 if dtype.isupper() else -3
    a.atomic(np.array([1, 9], dtype), to_b, key, size, "max")
    assert a.fetch(number(2), to_b, key).result() == 5
    assert a.compare_swap(number(6), number(1), to_b, key).result() == 7
    assert a.compare_swap(number(7), number(low), to_b, key, wait=False).result() == 7
    assert a.fetch(number(0), to_b, key, op="read").result() == low
    assert_equal(memory, [low, 5, 9])


def test_every_atomic_operation(pair):
    a, b, to_b, _ = pair
    memory = np.zeros(1, np.int32)
    key = b.register(memory, write=True).key
    results = {"sum": 22, "difference": 2, "product": 120, "min": 10, "max": 12}
    results |= {"and": 8, "or": 14, "xor": 6, "read": 12, "write": 10}
    for op, expected in results.items():
        memory[0] = 12
        assert (a.fetch(np.int32(10), to_b, key, op=op).result(), memory[0]) == (12, expected), op


def test_threads_share_an_endpoint(pair):
    a, b, to_b, _ = pair
    key = b.register(bytearray(8), write=True).key
    with ThreadPoolExecutor(4) as threads:
        tickets = threads.map(lambda _: a.fetch(np.int64(1), to_b, key).result(), range(200))
        assert sorted(tickets) == list(range(200))


def test_a_server_hears_of_clients_that_come_and_go(endpoint):
    server, peers = endpoint(UET_ACCEPT_PEERS=True), set()
    assert server.poll() == []
    for _ in range(5):
        client = endpoint()
        client.send(b"hi", client.connect(server.address))
        peer = server.recv(bytearray(2)).result().peer
        assert server.poll(LIMIT) == [("joined", peer)]
        waiting = server.recv(bytearray(1), peer, wait=False)
        client.close()
        assert server.poll(LIMIT) == [("left", peer)]
        with fails("peer", f"peer {peer.id}") as raised:
            waiting.result()
        assert raised.value.peer == peer
        peers.add(peer)
    assert len(peers) == 5


def test_the_descriptor_signals_events(endpoint):
    server, client = endpoint(UET_ACCEPT_PEERS=True), endpoint()
    with select.epoll() as epoll:
        epoll.register(server, select.EPOLLIN)
        client.send(b"", client.connect(server.address))
        assert epoll.poll(LIMIT) == [(server.fileno(), select.EPOLLIN)]
        assert [event.kind for event in server.poll()] == ["joined"]
        until(lambda: not server.poll() and not epoll.poll(0))


def test_removing_a_peer_fails_only_its_operations(pair, endpoint):
    a, b, to_b, _ = pair
    _, c, to_c, c_to_a = introduce(a, endpoint())
    from_b, from_c = a.recv(bytearray(1), to_b, wait=False), a.recv(bytearray(1), to_c, wait=False)
    a.remove_peer(to_b)
    with fails("peer", "removed before the operation finished"):
        from_b.result()
    assert a.add_peer(b.address) != to_b
    with fails("peer", "has left or been removed: connect to it or add it again") as raised:
        a.send(b"", to_b)
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.kind, error.peer, error.rank, str(error)) == ("peer", to_b, None, str(raised.value))
    c.send(b"c", c_to_a)
    assert from_c.result().peer == to_c


def test_a_region_holds_its_buffer_until_it_or_its_endpoint_closes(endpoint):
    a, buffer, mapping, numbers = endpoint(), bytearray(8), mmap.mmap(-1, 8), np.zeros(8)
    with a.register(buffer), a.register(mapping):
        assert is_exported(buffer)
        with pytest.raises(BufferError):
            mapping.close()
    assert not is_exported(buffer)
    mapping.close()
    a.register(numbers)
    alive = weakref.ref(numbers)
    del numbers
    gc.collect()
    assert alive() is not None
    a.close()
    assert alive() is None


def test_a_request_holds_its_buffer_until_it_ends_or_is_cancelled_or_dropped(pair):
    a, b, to_b, _ = pair
    buffer = bytearray(1)
    request = b.recv(buffer, wait=False)
    assert not request.test() and not request.wait(0.01) and is_exported(buffer)
    request.cancel()
    assert not is_exported(buffer)
    with fails("cancelled", "cancelled"):
        request.result()
    request = b.recv(buffer, wait=False)
    del request
    assert not is_exported(buffer)
    request = b.recv(buffer, wait=False)
    a.send(b"x", to_b)
    # The message has arrived, so cancelling must not lose it.
    request.cancel()
    assert request.result().length == 1 and buffer == b"x" and not is_exported(buffer)


def test_dropping_an_endpoint_closes_it():
    a, memory = uet.Endpoint("127.0.0.1", SETTINGS), bytearray(1)
    a.register(memory)
    del a
    assert not is_exported(memory)


def test_wrong_arguments_are_named(pair):
    a, b, to_b, from_a = pair
    region, data, one = b.register(bytearray(64), write=True), np.zeros(8), np.int64(1)
    key = region.key
    for words, call in [
        ("not an IP address", lambda: uet.Endpoint("localhost")),
        ("no setting", lambda: uet.Endpoint("127.0.0.1", {"UET_TIMEUOT": 1})),
        ("not an address", lambda: a.add_peer(b"nonsense")),
        ("not an address", lambda: a.connect(b"")),
        ("not a peer of this endpoint", lambda: a.send(data, from_a)),
        ("not a peer of this endpoint", lambda: a.remove_peer(0)),
        ("pass its `key`", lambda: a.write(data, to_b, region)),
        ("ascontiguousarray", lambda: a.send(data[::2], to_b)),
        ("ascontiguousarray", lambda: a.register(data.reshape(2, 4).T)),
        ("read-only: pass a writable", lambda: a.recv(b"1234")),
        ("read-only: pass a writable", lambda: a.read(b"1234", to_b, key)),
        ("read-only: pass a writable", lambda: a.register(b"1234", write=True)),
        ("Python objects", lambda: a.recv(np.array([None]))),
        ("Python objects", lambda: a.register(np.zeros(1, [("name", object)]))),
        ("shorter than 4 GiB", lambda: a.send(mmap.mmap(-1, 2**32, prot=mmap.PROT_READ), to_b)),
        ("`offset` is negative", lambda: a.write(data, to_b, key, -1)),
        ("`key` is negative", lambda: a.read(data, to_b, -1)),
        ("`tag` is negative", lambda: a.recv(data, tag=-1)),
        ("`tag` is too large", lambda: a.send(data, to_b, 2**64)),
        ("`immediate` is negative", lambda: a.write(data, to_b, key, immediate=-1)),
        ("`timeout` is negative", lambda: a.recv(data, timeout=-1)),
        ("`timeout` is negative", lambda: a.poll(math.nan)),
        ("applies to a tag", lambda: a.peek(ignore=1)),
        ("use sum", lambda: a.atomic(data, to_b, key, op="mean")),
        ("little-endian", lambda: a.atomic(data.astype(">f8"), to_b, key)),
        ("numpy.int64", lambda: a.fetch(1, to_b, key)),
        ("has 64 bytes", lambda: a.fetch(data, to_b, key)),
        ("one type", lambda: a.compare_swap(one, np.int32(1), to_b, key)),
    ]:
        with fails("invalid", words):
            call()


def test_a_peer_refuses_a_wrong_key_range_or_access(pair):
    a, b, to_b, _ = pair
    memory = bytearray(16)
    key, closed = b.register(memory, write=True).key, b.register(memory, write=True)
    closed_key, foreign_key = closed.key, a.register(bytearray(16), write=True).key
    read_only_key, write_only_key = b.register(memory).key, b.register(memory, read=False, write=True).key
    closed.close()
    closed.close()
    for words, call in [
        ("check the offset and the length", lambda: a.write(b"12", to_b, key, 15)),
        ("check the offset and the length", lambda: a.read(bytearray(2), to_b, key, 2**64 - 1)),
        ("still registered", lambda: a.write(b"1", to_b, closed_key)),
        ("check the key", lambda: a.write(b"1", to_b, foreign_key)),
        ("access does not allow", lambda: a.write(b"1", to_b, read_only_key)),
        ("access does not allow", lambda: a.read(bytearray(1), to_b, write_only_key)),
        ("multiple of the element's size", lambda: a.fetch(np.int64(1), to_b, key, 4)),
    ]:
        with fails("invalid", words) as raised:
            call()
        assert raised.value.peer == to_b
    assert memory == bytes(16)
    with fails("closed", "register the buffer again"):
        a.write(b"1", to_b, closed.key)


def test_a_timeout_names_the_peer_and_returns_the_buffer(pair):
    a, _, to_b, _ = pair
    buffer = bytearray(1)
    with fails("timeout", "raise `timeout`") as raised:
        a.recv(buffer, to_b, timeout=0.01)
    assert raised.value.peer == to_b and not is_exported(buffer)


def test_closing_ends_waits_and_refuses_calls(pair):
    a, b, to_b, _ = pair
    region = a.register(bytearray(1))
    with ThreadPoolExecutor(2) as threads:
        waits = [threads.submit(a.poll, LIMIT), threads.submit(a.recv, bytearray(1))]
        until(lambda: a.status()["waiting"])
        a.close()
        assert [wait.exception().kind for wait in waits] == ["closed", "closed"]
    for call in [
        lambda: a.add_peer(b.address),
        lambda: a.send(b"", to_b),
        lambda: a.register(b""),
        lambda: region.key,
        a.wait_immediate,
        a.fileno,
        a.status,
    ]:
        with fails("closed", "has been closed"):
            call()


def test_one_thread_cancels_what_another_waits_for(endpoint):
    buffer = bytearray(1)
    request = endpoint().recv(buffer, wait=False)
    with ThreadPoolExecutor(1) as threads:
        waiting = threads.submit(request.wait, LIMIT)
        until(waiting.running)
        request.cancel()
        assert not is_exported(buffer) and waiting.exception().kind == "cancelled"


@FORKS
def test_a_wait_releases_the_gil_and_heeds_ctrl_c(ranks):
    def body(_):
        def interrupt():
            # This thread can run during the receive only if the GIL is free.
            until(lambda: a.status()["waiting"])
            os.kill(os.getpid(), signal.SIGINT)

        a, buffer = uet.Endpoint("127.0.0.1", SETTINGS), bytearray(1)
        with pytest.raises(KeyboardInterrupt):
            threading.Thread(target=interrupt).start()
            a.recv(buffer)
        gc.collect()
        assert not is_exported(buffer) and a.status()["waiting"] == []
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            a.poll(None)

    ranks(1, body)


@FORKS
def test_a_forked_child_cannot_use_or_harm_an_endpoint(pair, ranks):
    a, b, to_b, _ = pair
    request = b.recv(bytearray(1), wait=False)

    def body(_):
        with fails("invalid", "forked"):
            a.send(b"", to_b)
        request.cancel()
        b.close()

    ranks(1, body)
    a.send(b"x", to_b)
    assert request.result().length == 1


@pytest.mark.parametrize("has_thread", [True, False])
def test_asyncio_awaits_requests(endpoint, has_thread):
    server, client = endpoint(UET_ACCEPT_PEERS=True), endpoint(UET_PROGRESS_THREAD=has_thread)

    async def main():
        peer = await client.connect_async(server.address)
        buffers = [bytearray(1) for _ in range(50)]
        receives = [server.recv(buffer, tag=tag, wait=False) for tag, buffer in enumerate(buffers)]
        # Two tasks await each receive, and all have started before the first message is sent.
        envelopes = asyncio.gather(*map(asyncio.ensure_future, receives * 2))
        await asyncio.sleep(0)
        for tag in range(50):
            await client.send(bytes([tag]), peer, tag, wait=False)
        assert [envelope.tag for envelope in await envelopes] == [*range(50)] * 2
        assert b"".join(buffers) == bytes(range(50))
        with fails("invalid", "check the key"):
            await client.write(b"x", peer, 1, wait=False)

    asyncio.run(asyncio.wait_for(main(), LIMIT))
    client.close()


def test_cancelling_or_closing_ends_an_await(endpoint):
    a, buffer = endpoint(), bytearray(1)

    async def main():
        requests = [a.recv(memory, wait=False) for memory in (buffer, bytearray(1), bytearray(1))]
        tasks = [asyncio.ensure_future(request) for request in requests]
        await asyncio.sleep(0)
        tasks[0].cancel()
        with pytest.raises(asyncio.CancelledError):
            await tasks[0]
        assert not is_exported(buffer)
        requests[1].cancel()
        with fails("cancelled", "cancelled"):
            await tasks[1]
        a.close()
        with fails("closed", "closed before the operation finished"):
            await tasks[2]

    asyncio.run(asyncio.wait_for(main(), LIMIT))


def test_a_closed_event_loop_leaves_no_descriptors(pair):
    a, _, to_b, _ = pair

    async def main():
        await a.send(b"", to_b, wait=False)

    gc.collect()
    before = os.listdir("/proc/self/fd")
    asyncio.run(main())
    until(lambda: len(os.listdir("/proc/self/fd")) <= len(before))
