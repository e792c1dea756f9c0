import os
import signal
import threading
import time
from array import array

import numpy as np
import pytest
import uet
from numpy.testing import assert_array_equal as assert_equal

BAD_NETWORK = "loss=2%,trim=2%"


def values(rank, count=30_000):
    return np.arange(count, dtype=np.int64) * 7 + rank


def test_every_collective_in_and_out_of_place(ranks):
    def body(rank):
        everyone, own = np.stack([values(r) for r in range(3)]), slice(10_000 * rank, 10_000 * (rank + 1))
        mine, part = values(rank), values(rank)[own]
        diagonal = np.concatenate([values(r)[10_000 * r :][:10_000] for r in range(3)])
        with uet.Communicator() as group:
            assert (group.rank, group.size) == (rank, 3)
            for method, arguments, source, expected, place in [
                (group.allreduce, ["max"], mine, everyone.max(0), ...),
                (group.reduce_scatter, [], mine, everyone.sum(0)[own], own),
                (group.allgather, [], part, diagonal, ...),
                (group.broadcast, [1], mine, everyone[1], ...),
                (group.reduce, [0], mine, everyone.sum(0), ...),
                (group.gather, [0], part, diagonal, ...),
                (group.scatter, [2], mine, everyone[2][own], own),
                (group.alltoall, [], mine, everyone[:, own].ravel(), ...),
            ]:
                out, data = np.zeros_like(expected), values(rank)
                request = method(source, *arguments, out=out, wait=False)
                method(data, *arguments)
                assert request.wait() and request.test()
                if rank == 0 or method not in (group.reduce, group.gather):
                    assert_equal(out, expected)
                    assert_equal(data[place], expected)
            out = np.zeros(3 * rank, np.int64)
            group.alltoallv(values(rank, 3), [0, 1, 2], [rank] * 3, out=out)
            assert_equal(out, [[], [0, 1, 2], [7, 14, 8, 15, 9, 16]][rank])
            assert group.status()["counters"]["retransmits"] > 0

    ranks(3, body, UET_IMPAIR=BAD_NETWORK)


def test_types_buffers_messages_and_subgroups(ranks):
    def body(rank):
        with uet.Communicator({"UET_ENTROPIES": 4}) as group:
            for dtype in "bBhHiIlLqQefd":
                data = np.full((2, 3), rank + 1, dtype)
                group.allreduce(data, "product")
                assert (data == 6).all()
            numbers, text = array("d", [rank]), bytearray(3)
            group.allreduce(numbers, "average", precise=True)
            group.allgather(b"abc"[rank:][:1], out=memoryview(text))
            assert (numbers[0], text) == (1, b"abc")
            receive = group.recv(text, tag=5, wait=False)
            assert not receive.wait(0.01)
            group.barrier()
            group.send(b"hi", (rank + 1) % 3, 5)
            assert receive.wait() and receive.message == ((rank + 2) % 3, 2) and text == b"hic"
            with group.split(rank % 2, -rank) as half:
                assert (half.rank, half.size) == [(1, 2), (0, 1), (0, 2)][rank]

    ranks(3, body)


def test_mistakes_are_named():
    candidate = uet.Candidate({"UET_IFNAME": "lo"})
    group, data = candidate.join(0, [candidate.ticket]), np.zeros(8)
    for words, call in [
        ("no setting", lambda: uet.Communicator({"RNAK": 0})),
        ("joins once", lambda: candidate.join(0, [candidate.ticket])),
        ("ascontiguousarray", lambda: group.allreduce(data[::2])),
        ("read-only", lambda: group.allreduce(b"1234")),
        ("little-endian", lambda: group.allreduce(data.astype(">f4"))),
        ("little-endian", lambda: group.allreduce(np.array([None]))),
        ("one type", lambda: group.allreduce(data, out=data.astype("f"))),
        ("overlap", lambda: group.allreduce(data[:4], out=data[1:5])),
        ("use sum", lambda: group.allreduce(data, "mean")),
        ("no rank", lambda: group.broadcast(data, -1)),
    ]:
        with pytest.raises(uet.Error, match=words) as raised:
            call()
        assert raised.value.kind == "invalid"
    group.close()
    with pytest.raises(uet.Error, match="closed"):
        group.barrier()


def test_a_wait_releases_the_gil_and_heeds_ctrl_c(ranks):
    def interrupted(call):
        # The timer's thread can run only if the GIL is free.
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            call()

    def body(rank):
        group = uet.Communicator()
        if rank == 0:
            interrupted(lambda: group.allreduce(values(0)))
            time.sleep(0.2)
        else:
            with pytest.raises(uet.Error, match="rank 0 failed.*cancelled"):
                group.recv(bytearray(1), 0)
            interrupted(uet.Communicator)

    ranks(2, body)
